"""What follows from the scores of `classification`: macro F1, and the figures of each class."""
