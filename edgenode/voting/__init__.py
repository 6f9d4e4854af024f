"""Runs the consensus core on a real clock and disk. Start at `voter`. The node supplies the network and the model."""
