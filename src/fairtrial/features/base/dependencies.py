"""Find the dependency files that changed since the base, and how to install the base's own."""

import json
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

from fairtrial.features.base.checkout import Checkout

_PYTHON = re.compile(
    r"(^|/)([\w.-]*(requirements|constraints)[\w.-]*\.txt|requirements/[\w.-]+\.txt"
    r"|requirements[\w.-]*\.lock|pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm)\.lock)$"
)
_PYTHON_BY_HAND = re.compile(r"(^|/)(Pipfile(\.lock)?|environment\.ya?ml|pylock\.toml)$")
# Go and Cargo fetch what a tree asks for as they build it, and a built file is found by itself.
_OTHER = re.compile(
    r"(^|/)(package(-lock)?\.json|yarn\.lock|pnpm-lock\.yaml|bun\.lockb?"
    r"|Gemfile(\.lock)?|composer\.(json|lock))$"
)
_UNRELATED = frozenset({"docs", "doc", "examples", "tests", "fixtures", ".github"})
_NO_DEPENDENCY = re.compile(r"(^|\s)#.*|^\s*version\s*=.*", re.MULTILINE)
_NAME = re.compile(r"[\w.-]*")


def changed_dependencies(checkout: Checkout, folder: Path, *, only_python: bool) -> list[str]:
    """Return the files whose dependencies differ at the base, for the suite in a folder."""
    patterns = (_PYTHON, _PYTHON_BY_HAND) if only_python else (_PYTHON, _PYTHON_BY_HAND, _OTHER)
    unrelated = _UNRELATED - set(folder.relative_to(checkout.root).parts)
    return [
        name
        for name in sorted(checkout.changed)
        if any(pattern.search(name) for pattern in patterns)
        and unrelated.isdisjoint(PurePosixPath(name).parts)
        and _declared_in(checkout.root / name) != _declared_in(checkout.tree / name)
    ]


def can_install(name: str) -> bool:
    """Return whether `base_setup: auto` knows this kind of dependency file."""
    return bool(_PYTHON.search(name))


def install_commands(checkout: Checkout, changed: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield the commands that install the base's Python dependencies, each with its folder."""
    folders: dict[Path, list[Path]] = {}
    for path in (checkout.tree / name for name in changed):
        is_nested = path.parent.name == "requirements"
        folders.setdefault(path.parents[is_nested], []).append(path)
    for folder, paths in folders.items():
        if (folder / "uv.lock").exists() and shutil.which("uv"):
            exported = shlex.quote(str(checkout.scratch / "exported.txt"))
            options = "--quiet --frozen --no-hashes --no-emit-workspace --no-emit-package fairtrial"
            yield folder, f"uv export {options} -o {exported} && uv pip install -r {exported}"
        elif arguments := _pip_arguments(folder, paths):
            yield folder, f"python -m pip install {shlex.join(arguments)}"


def project_names(checkout: Checkout) -> Iterator[str]:
    """Yield the names under which the repository's projects are installed, in lower case."""
    for top, names in ((checkout.tree, checkout.files), (checkout.root, checkout.present)):
        for path in (top / name for name in names if name.endswith((".toml", "go.mod"))):
            if path.name in ("pyproject.toml", "Cargo.toml"):
                found = _table(path)
                tables = (found.get("project"), found.get("package"), _at(found, "tool", "poetry"))
                yield from (_plain(str(name)) for each in tables if (name := _at(each, "name")))
            elif module := re.search(r"^module\s+\S*?([\w.-]+)$", _text(path), re.MULTILINE):
                yield _plain(module[1])


def _pip_arguments(folder: Path, changed: list[Path]) -> list[str]:
    arguments = []
    listings = [path for path in changed if path.suffix == ".txt" or "requirements" in path.name]
    for path in filter(Path.is_file, dict.fromkeys([folder / "requirements.txt", *listings])):
        copy = path.with_name(f".base-{path.name}")
        copy.write_text(re.sub(r"(?mi)^fairtrial(?![\w.-]).*", "", _text(path)), encoding="utf-8")
        arguments += ["-c" if "constraints" in path.name else "-r", str(copy)]
    if len(listings) == len(changed):
        return arguments if "-r" in arguments else []
    project = _table(folder / "pyproject.toml")
    if (wanted := _at(project, "project", "dependencies")) is not None:
        # Nothing says which extras are in use, except that their packages are installed.
        installed = {_plain(each.name or "") for each in metadata.distributions()}
        groups = (
            _at(project, "project", "optional-dependencies"),
            project.get("dependency-groups"),
        )
        extras = (each for group in groups for part in (group or {}).values() for each in part)
        wanted += [each for each in extras if isinstance(each, str) and _name(each) in installed]
        own = ("fairtrial", _plain(str(_at(project, "project", "name"))))
        arguments += [each for each in wanted if _name(each) not in own]
    elif "build-system" in project or (folder / "setup.py").exists():
        arguments.append(".")
    for lock in filter(Path.is_file, (folder / f"{by}.lock" for by in ("uv", "poetry", "pdm"))):
        locked = _locked(lock)
        names = [each.get("name") for each in locked]
        pins = (
            f"{each['name']}=={each['version']}\n"
            for each in locked
            if names.count(each.get("name")) == 1 and "version" in each
        )
        (constraints := lock.with_name(f".base-{lock.name}.txt")).write_text("".join(pins))
        arguments += ["-c", str(constraints)] if arguments else []
    return arguments


def _declared_in(path: Path) -> list[Any]:
    """Return the part of a file that says what to install, so that other edits do not count."""
    found: list[Any]
    if path.name == "pyproject.toml":
        table = _table(path)
        places = (
            *(("project", "dependencies"), ("project", "optional-dependencies")),
            *(("dependency-groups",), ("tool", "uv", "sources")),
            *(("tool", "poetry", "dependencies"), ("tool", "poetry", "group")),
        )
        found = [_at(table, *keys) for keys in places]
    elif path.name in ("uv.lock", "poetry.lock", "pdm.lock"):
        found = [[each.get(key) for key in ("name", "version", "source")] for each in _locked(path)]
    elif path.name == "package.json":
        found = [value for key, value in _table(path).items() if key.lower().endswith("dencies")]
    else:
        lines = map(str.strip, _NO_DEPENDENCY.sub("", _text(path)).splitlines())
        found = sorted(line for line in lines if _name(line) != "fairtrial")
    return [each for each in found if each]


def _locked(lock: Path) -> list[dict[str, Any]]:
    """Return a lock file's packages, without the repository's own."""
    own = ("editable", "virtual")
    packages = _table(lock).get("package", [])
    return [each for each in packages if not any(_at(each, "source", key) for key in own)]


def _table(path: Path) -> dict[str, Any]:
    """Return a TOML or JSON file's keys. A broken file is kept whole, so that it differs."""
    text = _text(path)
    try:
        return dict(json.loads(text or "{}") if path.suffix == ".json" else tomllib.loads(text))
    except (ValueError, TypeError):
        return {"dependencies": text, "dependency-groups": {text: []}, "package": [{"name": text}]}


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError:
        return ""
    # PowerShell writes `pip freeze > requirements.txt` as UTF-16.
    return data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8-sig", errors="replace")


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _name(requirement: str) -> str:
    match = _NAME.match(requirement)
    return _plain(match[0] if match else "")


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
