"""The wire formats. Each module has `write`, for a request, and `read`, for its reply."""
