"""A whole cluster on this machine, and the demo that runs on one."""
