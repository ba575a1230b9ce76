"""The real model that `scripts/local_model.sh` serves on loopback."""

import os

import pytest


def real_model_url():
    """A `base_url` for `openai/`, `openai-responses/` and `anthropic/` models of any name."""
    if url := os.environ.get("FAIRTRIAL_TEST_MODEL_URL"):
        return url
    reason = "FAIRTRIAL_TEST_MODEL_URL is not set. Run this under scripts/local_model.sh"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
