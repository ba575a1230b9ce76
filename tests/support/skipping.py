"""Skip a test that lacks something outside the project, but never in CI."""

import os

import pytest


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
