"""Read scores and decide. Nothing here makes a call."""
