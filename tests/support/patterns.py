"""A pattern and a text on which a backtracking search takes years."""

ENDLESS = r"^(a|aa)+$"
ENDLESS_TEXT = "a" * 80 + "!"
