"""The recording format, its exports, and the readers of users' files.

The modules here define the recording. `voltage`, `spikes` and `dataset` are the entry points
for users' files. They use `vendors` and `table`, which use `base`.
"""
