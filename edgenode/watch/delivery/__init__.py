"""Where alerts go: into the outbox on disk, and from there to a webhook, an MQTT broker and people."""
