"""Keep a Python process of the base away from the change's code.

This file is copied as `sitecustomize.py` onto the base's `PYTHONPATH`, with its settings beside
it. Any interpreter that the base starts thus runs it, so it imports only the standard library.

An installed project leads `import` to the change in many ways: a `.pth` file, a finder, a link or
a plain copy. The guard lets Python find a module as usual, and swaps the result if it is the
change's. What cannot be swapped, such as a changed file that is opened by its full path, is refused
and reported.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

SETTINGS_FILE = "settings.json"
REFUSED_FILE = "refused.txt"

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def _is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class Guard:
    """An import finder and an audit hook."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        self._root: str = settings["root"]
        self._tree: str = settings["tree"]
        self._scratch: str = settings["scratch"]
        self._kept: list[str] = settings["kept"]
        """The folders in the working tree that are not the change: environments and Fairtrial."""
        self._sources: list[str] = settings["sources"]
        """The base's folders that hold top-level packages."""
        self._roots: list[str] = settings["roots"]
        """Every folder of the base that holds a package."""
        self._built: dict[str, str] = settings["built"]
        """The ignored modules that the base lacks, by their path there without an ending."""
        self._projects: list[str] = settings["projects"]
        self._changed = frozenset(settings["changed"])
        self._refused = folder / REFUSED_FILE
        self._installed: dict[str, dict[str, str]] = {}
        self._asking: set[tuple[int, str]] = set()

    def moved(self, path: str) -> str:
        """Return the base's counterpart of a path in the change, or else the same path."""
        real = os.path.realpath(path)
        if not _is_under(real, self._root) or any(_is_under(real, each) for each in self._kept):
            return path
        is_library = any(name in real[len(self._root) :] for name in _LIBRARY_FOLDERS)
        if is_library or _is_under(real, self._scratch):
            return path
        return self._tree + real[len(self._root) :]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Return the module that the other finders give, or the base's in place of the change's."""
        spec = self._ask_others(name, path, target)
        if spec is None or not spec.has_location:
            for folder in sys.path if path is None else path:
                self._check_not_built(Path(self.moved(folder), name.rpartition(".")[2]))
        if spec is None:
            spec = _search(name, self._sources, self._tree)
            return spec if spec and spec.has_location else None
        if not spec.has_location or spec.origin is None:
            folders = list(spec.submodule_search_locations or ())
            if (moved := [self.moved(each) for each in folders]) != folders:
                spec.submodule_search_locations = moved
            return spec
        if (near := self.moved(spec.origin)) != spec.origin:
            if Path(near).is_file():
                return spec_from_file_location(name, near)
            stem = Path(near).name.partition(".")[0]
            self._check_not_built(Path(near).parent / stem.removesuffix("__init__"))
        elif (project := self._project_that_installed(spec.origin)) is not None:
            near = project
        else:
            return spec
        if spec := _search(name, [*self._sources, *self._roots], near):
            return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Refuse to open a file of the working tree that differs from the base's."""
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if path in self._changed:
                self._refuse(
                    f"it opens {path} in the working tree, which has changed. Have the code find "
                    "that file from its own folder or the working folder, and not by its full path."
                )

    def _check_not_built(self, module: Path) -> None:
        if self._built and (name := self._built.get(os.path.abspath(module))):  # noqa: PTH100
            self._refuse(
                f"it imports {name}, which git ignores, and the working tree's is the change's. "
                "Give the suite `base_setup: COMMAND` to build the base's own."
            )

    def _refuse(self, why: str) -> None:
        """Raise an error, and tell the run too, since the base's code may swallow the error."""
        with self._refused.open("ab") as file:
            file.write(os.fsencode(why) + b"\n")
        raise PermissionError(why)

    def _ask_others(self, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        # A finder that wraps the others, as tracing libraries do, asks this one in its turn.
        if (asking := (threading.get_ident(), name)) in self._asking:
            return None
        self._asking.add(asking)
        try:
            for finder in list(sys.meta_path):
                find = None if finder is self else getattr(finder, "find_spec", None)
                spec: ModuleSpec | None = find and find(name, path, target)
                if spec is not None:
                    return spec
        finally:
            self._asking.discard(asking)
        return None

    def _project_that_installed(self, file: str) -> str | None:
        """Return the base's project folder, if a file is an installed copy of the change's."""
        for library in _LIBRARY_FOLDERS:
            before, found, inner = file.partition(library + os.sep)
            if found and not _is_under(os.path.realpath(file), self._scratch):
                if (folder := before + library) not in self._installed:
                    self._installed[folder] = self._copies_in(Path(folder))
                return self._installed[folder].get(inner.replace(os.sep, "/"))
        return None

    def _copies_in(self, library: Path) -> dict[str, str]:
        """Return the files that this repository's projects installed in a `site-packages`."""
        copies = {}
        for info in library.glob("*.dist-info"):
            project = self._tree if info.name.split("-")[0].lower() in self._projects else None
            try:
                if (info / "direct_url.json").exists():
                    origin = json.loads((info / "direct_url.json").read_bytes())
                    if origin.get("dir_info", {}).get("editable"):
                        continue
                    if "dir_info" in origin and (folder := _folder_of(origin["url"])):
                        project = self.moved(folder) if self.moved(folder) != folder else project
                if project and not info.name.startswith("fairtrial-"):
                    lines = (info / "RECORD").read_text(encoding="utf-8").splitlines()
                    copies.update({line.split(",")[0]: project for line in lines})
            except (OSError, ValueError):
                continue
        return copies


def _search(name: str, folders: list[str], near: str) -> ModuleSpec | None:
    """Look for a module under some folders, from the one that is nearest to a path."""
    nearest = sorted(folders, key=lambda each: -len(os.path.commonpath([each, near])))
    packages = name.split(".")[:-1]
    return PathFinder.find_spec(name, [str(Path(each, *packages)) for each in nearest])


def _folder_of(url: str) -> str:
    from urllib.parse import unquote, urlsplit

    path = unquote(urlsplit(url).path)
    return path.lstrip("/") if os.name == "nt" else path


def _install() -> None:
    folder = Path(__file__).resolve().parent
    guard = Guard(folder)
    sys.path[:] = [guard.moved(each) for each in sys.path if Path(each).resolve() != folder]
    sys.meta_path.insert(0, guard)
    sys.addaudithook(guard.audit)
    # This file has taken the place of any `sitecustomize` that the interpreter has.
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _install()
