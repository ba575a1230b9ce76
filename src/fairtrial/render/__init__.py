"""Draw reports for people, in the terminal and in files."""
