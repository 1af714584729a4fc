"""The `explain` and `words` commands."""

import math

from .._base.markers import make_marked_kind
from .._base.text import format_count
from ..analysis.drawing import add_legend, save_image
from ..analysis.explain import describe_omitted_backbone, heat_map, make_legend, word_patches
from ..analysis.word_sheet import PATCHES_PER_SIDE, draw_word_sheet, find_discriminative_words
from .output import print_line
from .session import Session

_MAX_WORD_SHEET_IMAGES = 500
_HEAT_MAP, _WORD_SHEET = "heat map", "word sheet"


def write_heat_map(session: Session) -> None:
    options = session.options
    session.check_outputs({options.output: make_marked_kind(_HEAT_MAP)})
    model = session.load_model()
    labels_by_name = {str(label): label for label in model.classes_.tolist()}
    result = heat_map(model, options.image, labels_by_name.get(options.label, options.label))
    save_image(add_legend(result.picture, make_legend(result)), options.output, _HEAT_MAP)
    effect = "the red regions raise" if result.evidence.max() > 0 else "no region raises"
    print_line(f"Wrote {options.output}: {effect} the score of {result.label}.")


def write_word_sheet(session: Session) -> None:
    output = session.options.output
    session.check_outputs({output: make_marked_kind(_WORD_SHEET)})
    model, paths = session.load_model(), session.list_images()
    if notice := describe_omitted_backbone(model, _WORD_SHEET):
        session.print_notice(f"warning: {notice}")
    paths = paths[:: math.ceil(len(paths) / _MAX_WORD_SHEET_IMAGES)]
    patches = word_patches(model, paths, PATCHES_PER_SIDE**2, on_error=session.record_skip)
    words_by_label = find_discriminative_words(model, paths)
    save_image(draw_word_sheet(patches, words_by_label), output, _WORD_SHEET)
    print_line(f"Wrote {output}: {format_count(len(patches), 'word')}, numbered from 0.")
    for label, words in words_by_label.items():
        print_line(f"Most discriminative for {label}: {', '.join(map(str, words))}")
