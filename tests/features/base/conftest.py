import pytest

from tests.support.provider_fixtures import provider

__all__ = ["provider"]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """An empty working folder for a repository. The base's temporary folder is beside it."""
    for name in ("repo", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.delenv("FAIRTRIAL_BASE_SETUP", raising=False)
    return tmp_path / "repo"
