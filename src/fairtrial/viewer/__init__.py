"""The local web app over the store, and the same pages as one file."""
