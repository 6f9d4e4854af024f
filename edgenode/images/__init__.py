"""Decoding, shrinking and preprocessing: the one path from a file to a model's input."""
