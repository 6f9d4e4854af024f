"""node.toml and its tables, and the reader that every TOML file of the project goes through."""
