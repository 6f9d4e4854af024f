"""Where alerts go: into the outbox on disk, and from there to a webhook and an MQTT broker."""
