"""Runs and datasets to and from MLflow, LangSmith and Weights & Biases."""
