"""Play a case against a system, and get its trace."""
