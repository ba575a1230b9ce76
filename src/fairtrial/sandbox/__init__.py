"""Start processes, and confine them to a workspace."""
