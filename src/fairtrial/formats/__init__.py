"""Read case files and prompts."""
