"""The fleet of cameras, from any member's machine: adding them, their health, their alerts and marks."""
