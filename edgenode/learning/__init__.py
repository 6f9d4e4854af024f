"""A node as a learner in training rounds."""
