"""Live and playback sessions, which provide the data for views and execute commands."""
