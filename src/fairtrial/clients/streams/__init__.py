"""Read streamed replies, and join a vendor's stream into its whole reply."""
