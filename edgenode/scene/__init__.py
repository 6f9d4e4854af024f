"""What a fixed camera shows: where it has changed, and when that is an event. Watching and training share it."""
