"""The daemon that each device runs."""
