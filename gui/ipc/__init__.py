"""Messages, data types and connections that the three dashboard processes share."""
