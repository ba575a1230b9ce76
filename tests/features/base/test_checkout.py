"""The base's files: what it is given, and what of the user's stays as it was."""

import os
import shutil
import sys

import pytest

from fairtrial.features.base import ignored
from fairtrial.features.base.checkout import open_checkout
from fairtrial.features.base.dependencies import changed_dependencies
from tests.support.cli import write
from tests.support.repositories import answers, commit, git, run, saying, suite

FUNCTION = '{function: "app.py:answer"}'


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_a_base_that_writes_sees_ignored_files_and_harms_nothing(repo, tmp_path):
    script = """
        echo "$(cat index/data) $(cat .env) $(cat ../beside.txt)"
        if [ -n "$FAIRTRIAL_BASE" ]; then echo spoilt >> index/data; rm .env; git tag spoilt; fi
    """
    commit(repo, {**suite("{command: [sh, app.sh]}"), "app.sh": script})
    write(repo, {"index/data": "indexed", ".env": "A=b", "staged.txt": "", "../beside.txt": "near"})
    git(repo, "add", "staged.txt")
    os.utime(repo / "app.sh", (1, 1))  # `git diff` would now write the index.
    before = snapshot(repo)

    run("--limit", 1, "--store", tmp_path / "runs.db")

    said = {"indexed A=b near"}
    assert answers(tmp_path / "runs.db") == {"base": said, "default": said}
    assert snapshot(repo) == before
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.mark.slow
def test_data_too_large_to_copy_is_linked_and_the_report_says_so(repo, monkeypatch):
    monkeypatch.setattr(ignored, "MOST_BYTES", 3)
    commit(repo, suite("{command: [cat, index/data]}"))
    write(repo, {"index/data": "indexed", "new.txt": ""})

    assert "The base shares index with the change" in run().out
    assert answers()["base"] == {"indexed"}
    assert (repo / "index/data").read_text() == "indexed"


@pytest.mark.slow
def test_a_tracked_env_file_is_the_bases_own(repo, monkeypatch):
    app = "import os\ndef answer(text):\n    return os.environ['TONE']"
    commit(repo, {**suite(FUNCTION), "app.py": app, ".env": "TONE=old", ".gitignore": ""})
    write(repo, {".env": "TONE=new"})
    monkeypatch.setenv("TONE", "")
    monkeypatch.delenv("TONE")

    run()

    assert answers() == {"base": {"old"}, "default": {"new"}}


@pytest.mark.slow
def test_a_submodule_is_at_the_bases_commit(repo, tmp_path):
    commit(tmp_path / "library", {"answer.txt": "old"})
    commit(repo, suite("{command: [cat, library/answer.txt]}"))
    git(repo, "submodule", "add", "-q", tmp_path / "library", "library")
    commit(repo, {})
    commit(repo / "library", {"answer.txt": "new"})

    run()

    assert answers() == {"base": {"old"}, "default": {"new"}}


@pytest.mark.slow
def test_a_linked_worktree_and_a_git_hooks_variables_do_no_harm(repo, tmp_path, monkeypatch):
    commit(repo, {**suite("{command: [cat, answer.txt]}"), "answer.txt": "old"})
    git(repo, "worktree", "add", "-q", tmp_path / "linked")
    write(tmp_path / "linked", {"answer.txt": "new"})
    monkeypatch.chdir(tmp_path / "linked")
    monkeypatch.setenv("GIT_DIR", str(repo / ".git/worktrees/linked"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/worktrees/linked/index"))
    before = snapshot(repo)

    run()

    assert answers() == {"base": {"old"}, "default": {"new"}}
    assert snapshot(repo) == before


@pytest.mark.parametrize(
    "command", ["[sh, dist/app.sh]", "[sh, start.sh]", "[sh, -c, '. dist/app.sh']"]
)
@pytest.mark.slow
def test_a_built_file_needs_a_setup_that_makes_the_bases_own(repo, command):
    target = f"{{command: {command}}}"
    commit(repo, {**suite(target), "source.txt": "echo old", "start.sh": "sh dist/app.sh"})
    write(repo, {"source.txt": "echo new", "dist/app.sh": "echo new"})

    without = run()
    write(repo, suite(target, "base_setup: echo nothing"))
    idle = run()
    write(repo, suite(target, "base_setup: mkdir -p dist && cp source.txt dist/app.sh"))
    run()

    assert (without.code, idle.code) == (2, 2)
    assert "runs dist/app.sh, which git ignores" in without.err
    assert "did not make it" in idle.err
    assert answers() == {"base": {"old"}, "default": {"new"}}
    assert (repo / "dist/app.sh").read_text() == "echo new"


def test_a_setup_that_fails_shows_its_output(repo):
    commit(repo, {**suite(FUNCTION), "app.py": saying("")})
    write(repo, suite(FUNCTION, "base_setup: echo no compiler; exit 7"))

    result = run()

    assert result.code == 2
    assert "exited with 7" in result.err
    assert result.err.rstrip().endswith("no compiler")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.slow
def test_a_workspace_package_in_node_modules_is_the_bases_own(repo):
    app = "console.log(require('@shop/core') + require('other'))"
    core = "packages/core/index.js"
    commit(
        repo, {**suite("{command: [node, app.js]}"), "app.js": app, core: "module.exports='old'"}
    )
    write(repo, {core: "module.exports='new'", "node_modules/other/index.js": "module.exports='!'"})
    (repo / "node_modules/@shop").mkdir()
    (repo / "node_modules/@shop/core").symlink_to("../../packages/core")

    run("--limit", 1)

    assert answers() == {"base": {"old!"}, "default": {"new!"}}


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("[docker, run, shop]", "`docker` runs what was built or started from the change"),
        (f"[{sys.executable}, -I, app.py]", "with `-I`, nothing can keep Python"),
        ("[sh, full.sh]", "full.sh names the working tree by its full path"),
        ("[linked]", "`linked` is a link to the change's tool"),
        ("[isolated]", "with `-E`, nothing can keep Python"),
        ("[shop]", "`shop` runs what was built or started from the change"),
    ],
)
def test_a_command_that_would_run_the_change_is_refused(repo, tmp_path, monkeypatch, command, said):
    files = {"app.py": "", "full.sh": f"cat {repo}/app.py", "go.mod": "module a.org/shop"}
    write(tmp_path, {"bin/isolated": "#!/usr/bin/python3 -E", "bin/shop": "", "repo/tool": ""})
    (tmp_path / "bin/linked").symlink_to(repo / "tool")
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    commit(repo, {**suite(f"{{command: {command}}}"), **files})
    write(repo, {"app.py": "print()"})

    result = run()

    assert result.code == 2
    assert said in result.err


def test_changed_dependencies_need_a_setup(repo):
    commit(repo, {**suite(FUNCTION), "app.py": saying(""), "requirements.txt": "shoplib==1"})
    write(repo, {"requirements.txt": "shoplib==2"})

    result = run()

    assert result.code == 2
    assert "requirements.txt changed since main" in result.err
    assert "`base_setup: auto`" in result.err


PROJECT = "[project]\nversion = '{}'\ndependencies = ['{}']\n"
LOCK = "[[package]]\nname = 'shop'\nversion = '{}'\nsource = {{editable = '.'}}\n"
LOCK += "[[package]]\nname = 'a'\nversion = '{}'\n"


@pytest.mark.parametrize(
    ("name", "then", "now", "counts"),
    [
        ("requirements.txt", "a==1\nb", "b # why\na==1\n\nfairtrial @ git+https://x", False),
        ("requirements/base.txt", "a==1", "a==2", True),
        ("docs/requirements.txt", "a==1", "a==2", False),
        ("pyproject.toml", PROJECT.format(1, "a"), PROJECT.format(2, "a") + "[tool.ruff]", False),
        ("api/pyproject.toml", PROJECT.format(1, "a"), PROJECT.format(1, "b"), True),
        ("pyproject.toml", "[broken", PROJECT.format(1, "a"), True),
        ("uv.lock", LOCK.format(1, 1), LOCK.format(2, 1), False),
        ("uv.lock", LOCK.format(1, 1), LOCK.format(1, 2), True),
        ("package.json", '{"version": "1"}', '{"version": "2"}', False),
        ("package.json", '{"dependencies": {"a": "1"}}', "[]", True),
    ],
)
def test_only_an_edit_to_what_is_installed_counts(repo, name, then, now, counts):
    commit(repo, {name: then})
    write(repo, {name: now})

    with open_checkout(repo, "main", None, repo / "runs.db") as checkout:
        assert changed_dependencies(checkout, repo, only_python=False) == [name] * counts
