"""A changed fingerprint parts users from their baselines, so none may change by accident."""

import json

import pytest

from tests.support import fingerprints

PINNED = json.loads(fingerprints.PINNED.read_text())


def test_every_built_in_metric_keeps_its_fingerprint():
    assert fingerprints.of_metrics() == PINNED["metrics"]


@pytest.mark.parametrize("kind", fingerprints.TARGETS)
def test_each_kind_of_target_keeps_its_fingerprint(kind, tmp_path):
    assert fingerprints.of_target(kind, tmp_path) == PINNED["targets"][kind]
