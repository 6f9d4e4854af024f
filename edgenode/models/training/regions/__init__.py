"""Training from boxes: models that judge a changed region beside how it looked before. Start at `ensemble`."""
