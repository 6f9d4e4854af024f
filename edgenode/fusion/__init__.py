"""Turning several predictions into one. Pure numpy."""
