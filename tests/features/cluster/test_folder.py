import importlib
import sys

import pytest

from fairtrial.core.errors import InputError
from fairtrial.features.cluster.folder import pack, unpacked
from tests.support.cli import fairtrial, write
from tests.support.suites import sums, write_suite


def names(files):
    return sorted(file.path for file in files)


def test_the_store_hidden_files_and_environments_stay_behind(tmp_path):
    behind = [".git/HEAD", ".env", "env/pyvenv.cfg", "env/x.py", "node_modules/a", "my.db-wal"]
    write(tmp_path, dict.fromkeys([*behind, "my.db", "app.py", "prompts/a.md", "my.dbx"], "x"))
    (tmp_path / "prompts/up").symlink_to(tmp_path)

    assert names(pack(tmp_path, tmp_path / "my.db")) == ["app.py", "my.dbx", "prompts/a.md"]


def test_a_run_on_a_cluster_names_the_hidden_files_that_its_code_could_miss(project):
    write(project, dict.fromkeys([".git/HEAD", ".gitignore", ".env", "conf/.limits/a"], "x"))
    write_suite(project, sums(1), target={"function": "builtins:str"})

    there = fairtrial("run", "--dry-run", "--json", "--cluster", "tcp://127.0.0.1:1")

    assert there.json["notices"] == ["The cluster's workers do not get .env, conf/.limits."]
    assert fairtrial("run", "--dry-run", "--json").json["notices"] == []


def test_a_large_folder_sheds_its_cases_and_is_then_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fairtrial.features.cluster.folder.MOST_BYTES", 100)
    write(tmp_path, {"app.py": "x", "cases.csv": "x" * 200})
    store, cases = tmp_path / "runs.db", [tmp_path / "cases.csv"]
    assert names(pack(tmp_path, store, cases)) == ["app.py"]

    write(tmp_path, {"weights.bin": "x" * 150})
    with pytest.raises(InputError, match=r"too large .* largest file is weights\.bin"):
        pack(tmp_path, store, cases)


def test_the_next_run_on_a_worker_gets_its_own_modules(tmp_path):
    for version in (1, 2):
        write(tmp_path, {"shipped_package/part.py": f"VERSION = {version}"})
        with unpacked(pack(tmp_path, tmp_path / "runs.db"), "suite") as folder:
            assert version == importlib.import_module("shipped_package.part").VERSION

    assert not folder.exists()
    assert "shipped_package" not in sys.modules
