"""Making model files: import, export, quantization and training. Serving needs none of this."""
