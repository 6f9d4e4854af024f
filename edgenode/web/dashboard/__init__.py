"""A web page that shows a cluster, served on loopback."""
