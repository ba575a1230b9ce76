"""A module for each command, which it holds as `command`.

`fairtrial --help` imports them all, so each imports the rest of Fairtrial only when it runs.
"""
