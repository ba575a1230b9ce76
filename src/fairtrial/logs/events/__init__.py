"""The events that agents print as they work, read from a log or from a running command."""
