"""Protocol settings as data: dataclasses, units, TOML conversion, edits and validation."""
