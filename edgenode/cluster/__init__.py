"""Keys, the cluster folder and channels. The only place with TLS and gRPC options."""
