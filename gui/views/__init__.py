"""Functions that compute the contents of each panel as plain data, without Qt."""
