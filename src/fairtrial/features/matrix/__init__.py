"""A matrix of variants: one ranked table, and the effect of each axis."""
