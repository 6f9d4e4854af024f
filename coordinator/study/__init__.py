"""The placement study of Drainakis et al. as a planning tool: the round loop on a virtual clock."""
