"""The history of a suite's prompts, with each version's scores."""
