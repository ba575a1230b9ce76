import tempfile

import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider(retry_after=0.01) as running:
        yield running


@pytest.fixture(autouse=True)
def no_workspace_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("workspaces")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert list(folder.iterdir()) == []
