"""Runs the real consensus core on a simulated network, clock and disk. One seed fixes a whole run."""
