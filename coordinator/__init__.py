"""Training rounds for an edgenode cluster. Inference never depends on this package."""
