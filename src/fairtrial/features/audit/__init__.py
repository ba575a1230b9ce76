"""Audit logs for behaviours, and check the metrics that detect them."""
