"""Static int8 quantization that measures its own loss and speed. Start at `search`."""
