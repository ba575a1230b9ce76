"""The commands that belong to no feature. `core/hooks.py` lists them with the rest."""
