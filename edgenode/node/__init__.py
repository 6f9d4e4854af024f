"""The daemon that each device runs: its wiring and its gRPC services. Start at `daemon`."""
