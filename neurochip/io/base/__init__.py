"""The types, clocks and container formats that all readers share."""
