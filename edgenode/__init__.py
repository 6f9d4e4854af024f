"""Small devices that classify images together."""

import os

# ONNX Runtime reports to its vendor unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
