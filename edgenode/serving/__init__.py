"""One node's model: its file, its queue and ONNX Runtime. Start at `host`."""
