"""Cameras to alerts."""
