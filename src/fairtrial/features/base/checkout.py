"""A temporary copy of a commit, beside the working tree that it is compared with."""

import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from fairtrial.core.errors import InputError
from fairtrial.features.base import git
from fairtrial.sandbox.folders import remove_workspace
from fairtrial.store.database import is_locked, take_lock

_PREFIX = "fairtrial-base-"
_MOST_NEIGHBOURS = 500
_BY_PRODUCTS = ("__pycache__", ".fairtrial")


class Checkout:
    """The base's files, in a temporary folder. Names of files are relative to the two roots."""

    def __init__(self, root: Path, ref: str, commit: str, scratch: Path, store: Path) -> None:
        self.root = root
        """The top of the user's working tree."""
        self.ref = ref
        self.commit = commit
        self.scratch = scratch
        """A private folder, which holds the tree and whatever else the base needs."""
        self.tree = scratch / "around" / (root.name or "root")
        self._store = store.resolve()
        self.files = set(git.check_out(root, commit, self.tree))
        """The files at the base's commit."""
        self.present = set(git.list_files(root, "--cached"))
        """The working tree's files, without those that are ignored or installed."""
        self.ignored = self._sort_untracked()
        """The outermost of the working tree's files and folders that git does not manage."""
        self.changed = set(filter(self._differs, self.files | self.present))
        self._link_outwards()

    def in_base(self, path: Path) -> Path:
        """Return the base's counterpart of a path in the working tree, or else the same path."""
        return self.tree / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def name_of(self, path: Path) -> str | None:
        """Return the name of a path in the working tree, or `None` if it is outside."""
        path = Path(os.path.normpath(path))
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def is_ignored(self, name: str) -> bool:
        return any(map(PurePosixPath(name).is_relative_to, self.ignored))

    def is_ours(self, path: Path) -> bool:
        """Return whether a file is the store's, or in the base's own folder."""
        return str(path).startswith((str(self._store), str(self.scratch)))

    def readable(self, message: str) -> str:
        """Return a message that names the base's files as git does, such as `main:app.py`."""
        message = message.replace(f"{self.tree}{os.sep}", f"{self.ref}:")
        return message.replace(str(self.tree), self.ref)

    def failure(self, error: InputError | str) -> InputError:
        """Return a problem with the base as an error that says whose problem it is."""
        return InputError(self.readable(f"the base, {self.ref}, cannot be played: {error}"))

    def _sort_untracked(self) -> list[str]:
        """Add the change's new files to `present`, and return what is no part of the change."""
        untracked = set(git.list_files(self.root, "--others"))
        apart = set(git.list_files(self.root, "--others", "--ignored", "--directory"))
        for path in map(PurePosixPath, untracked):  # What a project may have forgotten to ignore.
            if path.name in ("pyvenv.cfg", ".env"):
                apart.add(str(path if path.name == ".env" else path.parent))
            for index, part in enumerate(path.parts):
                if part in (*_BY_PRODUCTS, "node_modules") or part.endswith(".egg-info"):
                    apart.add("/".join(path.parts[: index + 1]))
        apart.discard(".")

        def is_inside(name: str) -> bool:
            return not apart.isdisjoint(map(str, PurePosixPath(name).parents))

        for name in untracked - apart:
            if not is_inside(name) and not self.is_ours(self.root / name):
                self.present.add(name)
        return sorted(name for name in apart if not is_inside(name))

    def _differs(self, name: str) -> bool:
        one, other = self.root / name, self.tree / name
        try:
            modes = [each.lstat().st_mode for each in (one, other)]
            if any(map(stat.S_ISLNK, modes)):
                return one.readlink() != other.readlink()
            is_executable_alike = not (modes[0] ^ modes[1]) & stat.S_IXUSR
            return not (is_executable_alike and filecmp.cmp(one, other, shallow=False))
        except OSError:
            return os.path.lexists(one) or os.path.lexists(other)

    def _link_outwards(self) -> None:
        """Make `../shared` mean the same to both trees, and keep the base's links in the base."""
        for link in filter(Path.is_symlink, (self.tree / name for name in self.files)):
            if (target := self.in_base(link.readlink())) != link.readlink():
                link.unlink()
                link.symlink_to(target)
        with suppress(OSError):
            for neighbour in islice(self.root.parent.iterdir(), _MOST_NEIGHBOURS):
                if neighbour not in (self.root, self.scratch):
                    (self.tree.parent / neighbour.name).symlink_to(neighbour)


@contextmanager
def open_checkout(folder: Path, ref: str, commit: str | None, store: Path) -> Iterator[Checkout]:
    """Yield a copy of `commit`, or else of `ref`, from the repository that holds a folder."""
    root = git.repository_root(folder)
    commit = git.commit_of(root, commit or ref)
    _remove_abandoned()
    scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    try:
        with closing(take_lock(scratch / "lock")):
            (scratch / "around").mkdir()
            yield Checkout(root, ref, commit, scratch, store)
    finally:
        remove_workspace(scratch / "around")


def _remove_abandoned() -> None:
    """Remove the copies that killed runs left behind, since each may hold a `.env`."""
    for around in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/around"):
        lock = around.parent / "lock"
        with suppress(OSError):
            if not around.parent.is_symlink() and lock.is_file() and not is_locked(lock):
                shutil.rmtree(around.parent)
