"""The views. A view takes a `PageRequest`, reads the store, and returns a page."""
