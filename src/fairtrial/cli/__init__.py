"""The `fairtrial` command."""
