"""Static int8 quantization that measures itself. Start at `search`."""
