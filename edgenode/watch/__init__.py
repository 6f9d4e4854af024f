"""Cameras to alerts. A frame goes one way: sources, scene, classifier, events, delivery. See watcher.py."""
