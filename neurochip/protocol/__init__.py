"""The procedures behind the commands: run, sweep, detect, sta and the comparisons."""
