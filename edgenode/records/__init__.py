"""Signed records of cameras, alerts and marks, which every folder keeps and nodes copy from each other."""
