"""The links between nodes. Start at `peers`, which has a `link` to each peer, made of one `connection` at a time."""
