"""Search for a better prompt, and test the best one on cases that the search never saw."""
