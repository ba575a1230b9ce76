"""The tools that a model target can be given."""
