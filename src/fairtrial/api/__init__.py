"""The Python functions that `fairtrial` exports."""
