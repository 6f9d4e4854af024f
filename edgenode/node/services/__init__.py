"""The gRPC services of proto/, one a file. Each is given only the parts of the node that it uses."""
