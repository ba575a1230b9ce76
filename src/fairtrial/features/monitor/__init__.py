"""Score traces as they arrive, and watch their scores for a change for the worse."""
