"""`edgenode calibrate` and `edgenode evaluate`: fitting a running cluster, and scoring its modes and rules."""
