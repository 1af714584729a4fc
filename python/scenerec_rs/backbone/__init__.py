"""Pretrained networks: loading, exporting and running an ONNX graph that embeds images."""
