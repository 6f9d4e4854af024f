"""Making a cluster of real devices: init, invite, join and remove."""
