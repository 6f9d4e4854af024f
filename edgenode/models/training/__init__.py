"""Training a set of diverse models. Start at `ensemble`."""
