"""The nouns, the errors, and the plumbing that every other package stands on."""
