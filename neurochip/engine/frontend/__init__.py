"""The interface to Brian2: prepares a network and captures its statements."""
