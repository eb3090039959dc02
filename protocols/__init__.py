"""The built-in experiments, as commented TOML files."""
