"""The real model that `scripts/local_model.sh` serves on loopback."""

import os

from tests.support.skipping import lacking


def real_model_url():
    """A `base_url` for `openai/`, `openai-responses/` and `anthropic/` models of any name."""
    return os.environ.get("FAIRTRIAL_TEST_MODEL_URL") or lacking(
        "FAIRTRIAL_TEST_MODEL_URL is not set. Run this under scripts/local_model.sh"
    )
