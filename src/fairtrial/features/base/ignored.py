"""Give the base the working tree's git-ignored files, but not what was built from the change.

Data is copied, so that a base that writes cannot harm the user's files. Installed packages, and
data that is too large to copy, are linked.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fairtrial.core import reads
from fairtrial.core.jsontext import fingerprint
from fairtrial.features.base.checkout import Checkout

MOST_BYTES = 2**30
MOST_FILES = 20_000
"""The most that is copied of one ignored file or folder."""

SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php")
_COMPILED = (
    *(".so", ".dylib", ".dll", ".pyd", ".exe", ".o", ".a", ".node", ".wasm"),
    *(".jar", ".class", ".pyc", ".pyz", ".pex", ".tsbuildinfo"),
)
_BUILD_FOLDERS = ("build", "dist", "out", "target", ".next")
_CACHES = ("__pycache__", ".fairtrial", ".git", ".tox", ".nox", ".pytest_cache", ".mypy_cache")
_SETTINGS = re.compile("setting|conf|secret|credential|key|local|env|version", re.IGNORECASE)
_EXECUTABLE_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")


def is_python_environment(path: Path) -> bool:
    return any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


class IgnoredFiles:
    """Copies the ignored files into the base's tree when it is made."""

    def __init__(self, checkout: Checkout) -> None:
        self.environments: list[Path] = []
        """The Python environments in the working tree, which `link_installed` links."""
        self.built: list[Path] = []
        """The ignored code in the working tree, which the base is not given."""
        self.linked: list[str] = []
        """The data that was too large to copy."""
        self._checkout = checkout
        self._node_modules: list[Path] = []
        self._stamps: list[tuple[str, object]] = []
        for name in checkout.ignored:
            self._add(checkout.root / name)

    @property
    def fingerprint(self) -> str:
        """Return a hash that changes with the data that the base was given."""
        return fingerprint(sorted(self._stamps, key=lambda stamp: stamp[0]))

    def link_installed(self, python: Path | None) -> None:
        """Link the installed packages that the base has not made itself.

        Args:
            python: The base's own Python environment, if it has one.
        """
        for path in (*self.environments, *self._node_modules):
            if not os.path.lexists(copy := self._checkout.in_base(path)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path in self.environments:
                    copy.symlink_to(python or path, target_is_directory=True)
                else:
                    self._link_packages(path)

    def _add(self, top: Path) -> None:
        files, size = [], 0
        for path in self._walk(top):
            files.append(path)
            with suppress(OSError):
                size += path.lstat().st_size
            if size > MOST_BYTES or len(files) > MOST_FILES:
                self._add_large(top)
                return
        for path in files:
            # An ignored file that the base tracks is the base's own.
            if not os.path.lexists(copy := self._checkout.in_base(path)):
                with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                    self._copy(path, copy)

    def _add_large(self, path: Path) -> None:
        copy = self._checkout.in_base(path)
        if path.is_dir() and (path.name in _BUILD_FOLDERS or copy.exists()):
            for inner in path.iterdir():
                self._add(inner)
        elif not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(path, target_is_directory=path.is_dir())
            self.linked.append(self._checkout.name_of(path) or "")
            for each in self._walk(path):
                self._stamp(each)

    def _walk(self, path: Path) -> Iterator[Path]:
        """Yield the folders and files that are data, and note the installed packages."""
        if path.name in _CACHES or self._checkout.is_ours(path):
            return
        if is_python_environment(path):
            self.environments.append(path)
        elif path.name == "node_modules":
            self._node_modules.append(path)
        elif path.is_symlink():
            yield path
        elif not path.is_dir():
            if is_built(path, self._checkout):
                self.built.append(path)
            elif path.is_file():
                yield path
        elif not (path.name == "target" and os.path.lexists(path / "CACHEDIR.TAG")):
            yield path
            with suppress(PermissionError):
                for inner in path.iterdir():
                    yield from self._walk(inner)

    def _copy(self, path: Path, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            self._copy_link(path, copy)
        elif path.is_dir():
            copy.mkdir()
        else:
            shutil.copy2(path, copy)
            root, tree = (os.fsencode(each) for each in (self._checkout.root, self._checkout.tree))
            if path.name.startswith(".env") and root + b"/" in (text := copy.read_bytes()):
                copy.chmod(0o600)
                copy.write_bytes(text.replace(root + b"/", tree + b"/"))
        self._stamp(path)

    def _stamp(self, path: Path) -> None:
        with suppress(OSError):
            if stat.S_ISREG((facts := path.stat()).st_mode) and path.suffix != ".log":
                is_settings = path.name.startswith(".env")
                state = reads.hash_now(str(path)) if is_settings else facts.st_mtime_ns
                self._stamps.append((self._checkout.name_of(path) or "", state))

    def _copy_link(self, link: Path, copy: Path) -> None:
        target = Path(os.path.normpath(link.parent / link.readlink()))
        copy.symlink_to(self._checkout.in_base(target))

    def _link_packages(self, folder: Path) -> None:
        """Link each package, except that a workspace's link leads to the base's own package."""
        self._checkout.in_base(folder).mkdir()
        for path in folder.iterdir():
            copy = self._checkout.in_base(path)
            if path.is_symlink():
                self._copy_link(path, copy)
            elif path.name == ".bin" or path.name.startswith("@"):
                self._link_packages(path)
            elif path.name != ".cache":
                copy.symlink_to(path, target_is_directory=path.is_dir())


def is_built(path: Path, checkout: Checkout) -> bool:
    """Return whether an ignored file is code that a build is likely to have made.

    A script with a name such as `local_settings.py` is taken to be the user's own.
    """
    if path.suffix in _COMPILED:
        return True
    if path.suffix in SCRIPT_ENDINGS:
        is_output = not set(_BUILD_FOLDERS).isdisjoint(path.relative_to(checkout.root).parts)
        return is_output or not _SETTINGS.search(path.stem)
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with suppress(OSError), path.open("rb") as file:
        return file.read(4).startswith(_EXECUTABLE_STARTS)
    return False
