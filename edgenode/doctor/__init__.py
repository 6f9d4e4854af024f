"""`edgenode doctor`: what is wrong with this machine, its folder or its cluster, and what to do about it."""
