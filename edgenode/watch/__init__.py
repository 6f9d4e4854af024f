"""Cameras to alerts. A frame goes one way: sources, regions, classifier, events, delivery. See watcher.py."""
