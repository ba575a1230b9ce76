"""What to run: cases, variants, metrics and gates."""
