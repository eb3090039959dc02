"""The desktop dashboard, in layers: `widgets` and `workers`, then `views`, `session` and `ipc`."""
