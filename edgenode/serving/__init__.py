"""Loading a model file and running it on ONNX Runtime."""
