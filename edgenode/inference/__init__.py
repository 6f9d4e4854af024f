"""The modes: how an origin gets an answer from its own model, its peers or a vote."""
