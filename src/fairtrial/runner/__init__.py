"""Plan a run, execute it, and resume it."""
