"""Everything that is served over HTTP: the dashboard and the metrics."""
