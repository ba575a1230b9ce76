"""Make the environment of the base's processes: its variables, its packages and its guard."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import fairtrial
from fairtrial.core.credentials import is_secret_name
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.secrets import redact
from fairtrial.features.base import dependencies, guard
from fairtrial.features.base.checkout import Checkout
from fairtrial.features.base.git import REPOSITORY_VARIABLES
from fairtrial.features.base.ignored import IgnoredFiles, is_python_environment
from fairtrial.formats import env_files

AUTO = ("auto",)
SETUP_VARIABLE = "FAIRTRIAL_BASE_SETUP"
IN_BASE_VARIABLE = "FAIRTRIAL_BASE"
PACKAGE = Path(fairtrial.__file__).resolve().parent

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# Each of these would send an installer to the user's own packages.
_INSTALL_VARIABLES = (
    *("UV_SYSTEM_PYTHON", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT"),
    *("PIP_USER", "PIP_PREFIX", "PIP_TARGET", "PIP_PYTHON"),
)
_ENV_FILE = re.compile(r"\.env(\.(?!example|sample|template|dist).+)?")
_BIN = "Scripts" if os.name == "nt" else "bin"
_OUTPUT_SHOWN = 2000
_MOST_SEARCHED_BYTES = 2**20


class Environment:
    """The base's surroundings. Make it before any of the change's code can set a variable."""

    def __init__(self, checkout: Checkout, folder: Path, setup: tuple[str, ...]) -> None:
        self.setup = setup or tuple(filter(None, [os.environ.get(SETUP_VARIABLE, "").strip()]))
        self.guard_folder = checkout.scratch / "guard"
        self.own: Path | None = None
        """The base's own Python environment, if its setup installed any package."""
        self.ignored = IgnoredFiles(checkout)
        self._checkout = checkout
        self._folder = folder
        around = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), PACKAGE)
        inside = [each for each in around if checkout.root in each.parents]
        self._kept = [*inside, *self.ignored.environments]
        self._inherited = _without_env_files(dict(os.environ), checkout)
        self.variables = {
            name: self._moved_in(value)
            for name, value in self._inherited.items()
            if name not in (*REPOSITORY_VARIABLES, SETUP_VARIABLE)
        }
        self.variables[IN_BASE_VARIABLE] = checkout.commit
        self.import_path = [str(self.moved(Path(each).resolve())) for each in sys.path]

    @property
    def python(self) -> str:
        return str(self.own / _BIN / "python") if self.own else sys.executable

    def moved(self, path: Path) -> Path:
        """Return the base's counterpart of a path, unless the path is in an environment."""
        return path if any(map(path.is_relative_to, self._kept)) else self._checkout.in_base(path)

    def prepare(self, *, only_python: bool) -> None:
        """Run the suite's `base_setup`, or raise `InputError` if one is needed and not given."""
        checkout = self._checkout
        changed = dependencies.changed_dependencies(checkout, self._folder, only_python=only_python)
        commands = [(checkout.in_base(self._folder), command) for command in self.setup]
        if self.setup in ((), AUTO):
            by_hand = [name for name in changed if not dependencies.can_install(name)]
            if needing := by_hand if self.setup else changed:
                fix = "`base_setup: COMMAND`" if by_hand else "`base_setup: auto`, or a command,"
                raise InputError(
                    f"--base: {', '.join(needing[:3])} changed since {checkout.ref}, and the "
                    f"installed packages are the change's. Give the suite {fix} to install the "
                    "base's own."
                )
            commands = list(dependencies.install_commands(checkout, changed))
        if commands:
            self._set_up(commands)
        self.ignored.link_installed(self.own)
        if self.own:
            self.variables = _activated(self.variables, self.own)
        else:  # `uv run` would install the base in the user's environment.
            self.variables["UV_NO_SYNC"] = "1"
        self._write_guard()

    def refusal(self) -> str | None:
        """Return why the guard refused one of the base's processes, if it did."""
        with suppress(OSError):
            listed = (self.guard_folder / guard.REFUSED_FILE).read_bytes()
            return os.fsdecode(listed.partition(b"\n")[0])
        return None

    def cache_salt(self) -> str:
        """Return a hash of what the base reads beside its commit: ignored files and variables."""
        names = [name for name in self._inherited if name.isupper() and not is_secret_name(name)]
        pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b".encode())
        named: set[bytes] = set()
        for path in (self._checkout.tree / name for name in self._checkout.files):
            if path.is_file() and path.stat().st_size < _MOST_SEARCHED_BYTES:
                named.update(pattern.findall(path.read_bytes()))
        values = {name: self._inherited[name] for name in sorted(names) if name.encode() in named}
        return fingerprint([self.ignored.fingerprint, values])

    def _moved_in(self, value: str) -> str:
        """Return a variable's value, with its paths into the working tree leading to the base."""
        root = re.escape(str(self._checkout.root))
        inside = rf"(?<![\w.-]){root}(?:[/\\][^{os.pathsep}]*|(?={os.pathsep})|$)"

        def move(match: re.Match[str]) -> str:
            path = Path(match[0])
            is_kept = self.moved(path) == path
            return match[0] if is_kept else re.sub(root, lambda _: tree, match[0], count=1)

        tree = str(self._checkout.tree)
        return re.sub(inside, move, value)

    def _set_up(self, commands: list[tuple[Path, str]]) -> None:
        """Run the commands in a new virtual environment, so that the user's is never changed."""
        own = self._checkout.scratch / "env"
        wants_pip = any(re.search(r"(?<!uv )\bpip|\bmake\b|\.sh\b", line) for _, line in commands)
        has_pip = os.name != "nt" and find_spec("pip")
        venv.create(own, symlinks=os.name != "nt", with_pip=wants_pip and not has_pip)
        for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
            # Without these, the shell would go on to some other environment's pip.
            _add_script(
                own / _BIN / name, b"import runpy; runpy.run_module('pip', None, '__main__')"
            )
        _lay_over_ours(own)
        before = _packages_in(own)
        variables = _activated(self.variables, own)
        variables["PIP_REQUIRE_VIRTUALENV"] = "1"
        variables["FAIRTRIAL_WORKING_TREE"] = str(self._checkout.root)
        for folder, command in commands:
            done = subprocess.run(
                command,
                shell=True,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            if done.returncode:
                said = redact(done.stdout.decode(errors="replace").strip())[-_OUTPUT_SHOWN:]
                raise self._checkout.failure(
                    f"its setup, `{redact(command)}`, exited with {done.returncode}. "
                    f"Give the suite a `base_setup` that works there. {said}".rstrip()
                )
        if _packages_in(own) != before:
            self.own = own
        # `uv sync`, and `python -m venv .venv`, make an environment of their own.
        start = self._checkout.in_base(self._folder)
        around = [each for each in (start, *start.parents) if each.is_relative_to(own.parent)]
        made = (each / name for each in around[:-2] for name in (".venv", "venv"))
        if found := next(filter(is_python_environment, made), None):
            _lay_over_ours(found, *_libraries_of(own))
            self.own = found

    def _write_guard(self) -> None:
        checkout = self._checkout
        marks = (PurePosixPath(name) for name in sorted(checkout.files))
        projects = (checkout.tree / each.parent for each in marks if each.name in _PROJECT_FILES)
        sources = (
            project / inner
            for project in dict.fromkeys([checkout.tree, *projects])
            for inner in ("", "src", "lib", "python")
        )
        inits = (PurePosixPath(name) for name in checkout.files if name.endswith("/__init__.py"))
        packages = {each.parent for each in inits}
        # A build that the suite gives has had its chance, and may rightly leave a module out.
        built = self.ignored.built if self.setup in ((), AUTO) else []
        settings = {
            "root": checkout.root,
            "tree": checkout.tree,
            "scratch": checkout.scratch,
            "kept": self._kept,
            "sources": list(filter(Path.is_dir, sources)),
            "roots": sorted(
                {checkout.tree / top for each in packages if (top := each.parent) not in packages}
            ),
            "built": {
                _module_path(checkout.in_base(path)): checkout.name_of(path)
                for path in built
                if path.suffix in (".py", ".so", ".pyd") and not checkout.in_base(path).exists()
            },
            "projects": sorted(set(dependencies.project_names(checkout))),
            "changed": [
                path
                for path in (checkout.root / name for name in checkout.changed)
                if self.moved(path) != path
            ],
        }
        self.guard_folder.mkdir()
        shutil.copyfile(guard.__file__, self.guard_folder / "sitecustomize.py")
        (self.guard_folder / guard.SETTINGS_FILE).write_text(json.dumps(settings, default=str))
        paths = (str(self.guard_folder), self.variables.get("PYTHONPATH"))
        self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _module_path(file: Path) -> str:
    """Return the path that `import` looks for: a module's file without endings, or its package."""
    name = file.name.partition(".")[0]
    return str(file.parent if name == "__init__" else file.with_name(name or file.name))


def _without_env_files(variables: dict[str, str], checkout: Checkout) -> dict[str, str]:
    """Leave out the values that came from `.env` files, since the base reads its own."""
    given = [(name, value) for name, (value, _) in env_files.loaded.items()]
    for path in changed_env_files(checkout):  # The caller's own code may have loaded one.
        with suppress(InputError):
            given += env_files.read_env_file(path).items()
    return {name: value for name, value in variables.items() if (name, value) not in given}


def changed_env_files(checkout: Checkout) -> list[Path]:
    """Return the `.env` files that are part of the change."""
    paths = (checkout.root / name for name in checkout.changed)
    return [path for path in paths if _ENV_FILE.fullmatch(path.name)]


def _activated(variables: dict[str, str], environment: Path) -> dict[str, str]:
    path = os.pathsep.join([str(environment / _BIN), variables.get("PATH", os.defpath)])
    kept = {name: value for name, value in variables.items() if name not in _INSTALL_VARIABLES}
    return kept | {"PATH": path, "VIRTUAL_ENV": str(environment)}


def _libraries_of(environment: Path) -> Iterator[Path]:
    """Yield an environment's `site-packages`, if it is for this version of Python."""
    library = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(environment)}))
    if library.is_dir():
        yield library


def _packages_in(environment: Path) -> set[Path]:
    return {each for library in _libraries_of(environment) for each in library.glob("*-info")}


def _lay_over_ours(environment: Path, *between: Path) -> None:
    """Let an environment fall back on this interpreter's packages and scripts."""
    ours = [*site.getsitepackages(), *([site.getusersitepackages()] * bool(site.ENABLE_USER_SITE))]
    lines = (f"import site; site.addsitedir({str(each)!a})\n" for each in (*between, *ours))
    for library in _libraries_of(environment):
        (library / "~fairtrial.pth").write_text("".join(lines))  # By its name, it is read last.
    for script in Path(sysconfig.get_path("scripts")).glob("*"):
        with suppress(OSError), script.open("rb") as file:
            if re.match(rb"#!.*python", file.readline(512)):
                _add_script(environment / _BIN / script.name, file.read())


def _add_script(path: Path, source: bytes) -> None:
    """Write a script that the active environment's Python runs, unless the file exists."""
    if not os.path.lexists(path):
        path.write_bytes(b"#!/usr/bin/env python\n" + source)
        path.chmod(0o755)
