"""A module for each view. A view reads the store, and answers a `Visit`."""
