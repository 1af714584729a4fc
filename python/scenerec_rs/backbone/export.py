"""Export a pretrained timm model as an ONNX backbone: python -P export.py NAME[@SIZE] FILE

This script runs in its own process, so torch's threads, memory and random state stay out of the
caller's. It imports nothing from this package. Progress goes to stderr, and an error to stdout.
"""

import json
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

# The hub's HTTP client raises OverflowError on a timeout above 2**31 milliseconds.
_MAX_TIMEOUT_SECONDS = 2_000_000


def configure_hub_client() -> None:
    """Set the variables that `huggingface_hub` reads on import."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > _MAX_TIMEOUT_SECONDS:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_MAX_TIMEOUT_SECONDS)


def create_network(spec: str) -> tuple[Any, tuple[int, ...]]:
    """Download the model. Return it without its classifier, and its input shape (CHW)."""
    import timm
    import torch

    name, _, size = spec.partition("@")
    # The registry is local, so a mistyped name causes no request.
    if not any(name in (known, known.partition(".")[0]) for known in timm.list_pretrained()):
        raise ValueError("no such file, and no pretrained timm model has this name")
    config = timm.models.get_pretrained_cfg(name)
    shape = (config.input_size[0], int(size), int(size)) if size else config.input_size
    options = {"img_size": shape[1:]} if size and config.fixed_input_size else {}
    print(f"Downloading and exporting {spec}, for its first use only", file=sys.stderr)
    model = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()

    def pool_tokens(tokens: Any) -> Any:
        # Register tokens, which follow the class token, are omitted.
        return torch.cat([tokens[:, 0], tokens[:, model.num_prefix_tokens :].mean(dim=1)], dim=1)

    if getattr(model, "cls_token", None) is not None and hasattr(model, "num_prefix_tokens"):
        model.forward = lambda image: pool_tokens(model.forward_features(image))
    return model, shape


def export_graph(spec: str) -> bytes:
    """The serialised graph, with the model's normalisation in its metadata."""
    import torch

    model, shape = create_network(spec)
    proto = torch.onnx.export(model, (torch.zeros(1, *shape),), verbose=False).model_proto
    # The exporter's annotations have stack traces with local paths, which models would embed.
    for item in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        item.ClearField("metadata_props")
    for key in ("mean", "std"):
        proto.metadata_props.add(key=key, value=json.dumps(model.pretrained_cfg[key]))
    return bytes(proto.SerializeToString())


if __name__ == "__main__":
    configure_hub_client()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        Path(sys.argv[2]).write_bytes(export_graph(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
    # timm, torch and the hub's client raise many exception types.
    except Exception as error:
        print(str(error).strip().partition("\n")[0] or type(error).__name__)
        sys.exit(1)
