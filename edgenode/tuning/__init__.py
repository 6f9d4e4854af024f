"""Calibrating a running cluster, and judging every mode and rule on it."""
