"""A support bot for Larkspur Cycles."""
