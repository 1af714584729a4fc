"""Learn the built-in vocabularies from generated images: python scripts/learn_vocabularies.py

Existing vocabularies are preserved, since replacing one would change `encode(images)`.
"""

import json
from itertools import product

import numpy as np
import scenerec_rs as sr
from dead_leaves import generate_image
from scenerec_rs._base.named_arrays import add_prefix
from scenerec_rs.encoders.builtin import VOCABULARY_PATH, load_builtin_vocabularies
from scenerec_rs.model.selection import make_probe_encoder
from scenerec_rs.search.signatures import make_signature_encoder

IMAGE_COUNT, SAMPLES_PER_IMAGE = 400, 300


def list_encoders():
    """Yield the default encoder's common configurations, the probe and the signature encoder."""
    for is_rotation_invariant, xy in product([False, True], ["auto", False]):
        yield sr.FisherVector(turns=is_rotation_invariant, xy=xy)
    yield make_probe_encoder(has_color=True)
    yield make_signature_encoder(0, -1, for_search=True)


def main():
    images = [generate_image(seed) for seed in range(IMAGE_COUNT)]
    existing = load_builtin_vocabularies() if VOCABULARY_PATH.exists() else {}
    vocabularies = {}
    for encoder in list_encoders():
        encoder.set_params(samples_per_image=SAMPLES_PER_IMAGE).fit(images)
        for key, channel in zip(encoder.get_vocabulary_keys(), encoder.channels_, strict=True):
            vocabularies.setdefault(key, existing.get(key, channel))
    arrays = {"keys": np.frombuffer(json.dumps(list(vocabularies)).encode(), np.uint8)}
    for index, channel in enumerate(vocabularies.values()):
        arrays |= add_prefix(str(index), channel)
    np.savez(VOCABULARY_PATH, **arrays)


if __name__ == "__main__":
    main()
