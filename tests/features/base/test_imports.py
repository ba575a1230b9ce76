"""The base imports its own code, however the change is installed."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import Result, write
from tests.support.repositories import answers, commit, run, suite

ADAPTER = (
    "import importlib\ndef answer(text):\n    return importlib.import_module('shop.core').WORD"
)
FINDER = """
    import sys
    from importlib.machinery import PathFinder

    class Finder:
        def find_spec(name, path=None, target=None):
            return PathFinder.find_spec(name, [{folder!r}]) if name == "shop" else None

    sys.meta_path.append(Finder)
"""


def environment(folder):
    """A virtual environment that has this one's packages. Returns its Python and library."""
    venv.create(folder, symlinks=True)
    library = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(folder)}))
    lines = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
    (library / "outer.pth").write_text("".join(lines))
    return folder / "bin/python", library


def run_in(python, *arguments, **variables):
    command = [python, "-P", "-m", "fairtrial", "run", *arguments, "--base=main", "--rounds=1"]
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"} | variables
    done = subprocess.run([*command, "--limit=1"], env=env, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def install(kind, source, library):
    if kind == "path":
        write(library, {"shop.pth": str(source)})
    elif kind == "finder":
        write(library, {"shop.pth": "import finds", "finds.py": FINDER.format(folder=str(source))})
    elif kind == "link":
        (library / "shop").symlink_to(source / "shop")
    else:
        shutil.copytree(source / "shop", library / "shop")
        origin = json.dumps({"url": source.parent.as_uri(), "dir_info": {}})
        listed = "".join(f"shop/{each.name},,\n" for each in (source / "shop").iterdir())
        write(library / "shop-1.dist-info", {"direct_url.json": origin, "RECORD": listed})


@pytest.mark.parametrize("is_namespace", [False, True])
@pytest.mark.parametrize("kind", ["path", "finder", "link", "copy"])
@pytest.mark.slow
def test_a_command_imports_the_bases_package(repo, kind, is_namespace):
    _, library = environment(repo / ".venv")
    files = {"pyproject.toml": "", "src/shop/core.py": "print('old')"}
    files |= {} if is_namespace else {"src/shop/__init__.py": ""}
    commit(repo, {**suite("{command: [.venv/bin/python, -m, shop.core]}"), **files})
    write(repo, {"src/shop/core.py": "print('new')"})
    install(kind, repo / "src", library)

    run("--limit", 1)

    assert answers() == {"base": {"old"}, "default": {"new"}}


def test_a_function_imports_the_bases_package_from_a_suite_in_a_subfolder(repo, tmp_path):
    python, library = environment(tmp_path / "env")
    files = {f"evals/{name}": text for name, text in suite("{function: 'ask.py:answer'}").items()}
    files |= {
        "evals/ask.py": ADAPTER,
        "code/shop/__init__.py": "",
        "code/shop/core.py": "WORD='old'",
    }
    commit(repo, files)
    write(repo, {"code/shop/core.py": "WORD = 'new'"})
    install("finder", repo / "code", library)

    run_in(python, "evals")

    assert answers() == {"base": {"old"}, "default": {"new"}}


@pytest.mark.slow
def test_a_module_that_only_the_change_has_is_not_found(repo):
    _, library = environment(repo / ".venv")
    code = "try:\n    import shop\n    print('found')\nexcept ImportError:\n    print('not found')"
    target = "{command: [.venv/bin/python, app.py], env: {PYTHONPATH: other}}"
    commit(repo, {**suite(target), "app.py": code})
    write(repo, {"src/shop/__init__.py": ""})
    install("finder", repo / "src", library)

    run("--limit", 1)

    assert answers() == {"base": {"not found"}, "default": {"found"}}


def test_a_base_that_opens_a_changed_file_by_its_full_path_stops_the_run(repo):
    app = f"""
        def answer(text):
            try:
                return open({str(repo / "prompt.txt")!r}).read()
            except OSError:
                return ""
    """
    commit(repo, {**suite("{function: 'app.py:answer'}"), "app.py": app, "prompt.txt": "old"})
    write(repo, {"prompt.txt": "new"})

    result = run()

    assert result.code == 2
    assert f"it opens {repo / 'prompt.txt'} in the working tree" in result.err


@pytest.mark.slow
def test_paths_in_variables_lead_to_the_base_and_the_changes_own_variables_do_not(
    repo, monkeypatch
):
    app = """
        import os
        os.environ.setdefault("TONE", "{}")

        def answer(text):
            return os.environ["TONE"] + open(os.environ["PROMPTS"] + "/a.txt").read()
    """
    files = {"app.py": app.format("old"), "prompts/a.txt": "1"}
    commit(repo, {**suite("{function: 'app.py:answer'}"), **files})
    write(repo, {"app.py": app.format("new"), "prompts/a.txt": "2"})
    monkeypatch.setenv("PROMPTS", str(repo / "prompts"))
    monkeypatch.setenv("TONE", "")
    monkeypatch.delenv("TONE")

    run()

    assert answers() == {"base": {"old1"}, "default": {"new2"}}


@pytest.mark.slow
def test_a_function_from_outside_the_repository_is_not_compared_with_itself(repo):
    commit(repo, suite("{function: 'textwrap:dedent'}"))
    write(repo, {"new.txt": ""})

    result = run()

    assert result.code == 2
    assert "runs no code from the repository" in result.err


@pytest.mark.parametrize("built", ["words.py", "words/__init__.py"])
@pytest.mark.slow
def test_an_ignored_module_is_taken_to_be_built_unless_it_holds_settings(repo, built):
    app = "import local_settings, words\nprint(local_settings.A + words.WORD)"
    target = f"{{command: [{sys.executable}, app.py]}}"
    commit(repo, {**suite(target), "app.py": app, "source.txt": "WORD = 'old'"})
    write(repo, {".git/info/exclude": "words*\nlocal_settings.py", "local_settings.py": "A = 'a '"})
    write(repo, {"source.txt": "WORD = 'new'", built: "WORD = 'new'"})

    refused = run("--limit", 1)
    write(repo, suite(target, f"base_setup: cp source.txt {built}"))
    run("--limit", 1)

    assert refused.code == 2
    assert f"it imports {built}, which git ignores" in refused.err
    assert answers() == {"base": {"a old"}, "default": {"a new"}}


def wheel(folder, version):
    folder.mkdir(exist_ok=True)
    info = f"shoplib-{version}.dist-info"
    with zipfile.ZipFile(folder / f"shoplib-{version}-py3-none-any.whl", "w") as file:
        file.writestr("shoplib.py", f"VERSION = '{version}'")
        file.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: shoplib\nVersion: {version}"
        )
        file.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        file.writestr(f"{info}/RECORD", f"shoplib.py,,\n{info}/METADATA,,\n{info}/RECORD,,\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "setup"),
    [
        ("requirements.txt", "shoplib=={}\nfairtrial @ git+file:///nowhere", "auto"),
        ("pyproject.toml", "[project]\nname = 'shop'\ndependencies = ['shoplib=={}']", "auto"),
        ("poetry.lock", "[[package]]\nname = 'shoplib'\nversion = '{}'", "auto"),
        ("requirements.txt", "shoplib=={}", "pip install -r requirements.txt"),
    ],
)
def test_the_base_gets_its_own_packages_and_the_users_stay(repo, tmp_path, name, text, setup):
    python, library = environment(tmp_path / "env")
    wheel(tmp_path / "wheels", 1)
    wheel(tmp_path / "wheels", 2)
    shutil.unpack_archive(tmp_path / "wheels/shoplib-2-py3-none-any.whl", library, "zip")
    files = {
        "app.py": "import shoplib\ndef answer(text):\n    return shoplib.VERSION",
        "pyproject.toml": "[project]\nname = 'shop'\ndependencies = ['shoplib']",
    }
    commit(repo, {**suite("{function: 'app.py:answer'}"), **files, name: text.format(1)})
    write(repo, {name: text.format(2)})
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "wheels")}
    write(python.parent, {"pip": "#!/bin/sh\necho the wrong pip; exit 1"})
    (python.parent / "pip").chmod(0o755)

    result = run_in(python, FAIRTRIAL_BASE_SETUP=setup, **offline)

    assert answers() == {"base": {"1"}, "default": {"2"}}, result.err
    assert (library / "shoplib.py").read_text() == "VERSION = '2'"
