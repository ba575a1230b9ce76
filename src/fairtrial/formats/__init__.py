"""Read case files, prompts and logs."""
