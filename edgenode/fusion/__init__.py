"""Turning several predictions into one, as a node does it. Pure numpy."""
