"""Fitting a calibration to stored outputs. `fit.py` is the way in, and no node imports any of it."""
