"""Keys, the cluster folder, channels and links to peers. The only place with TLS and gRPC options."""
