"""Confine a command to its workspace, with bubblewrap."""

import functools
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.sandbox.settings import SandboxSettings

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_DEVICES = ("--proc", "/proc", "--dev", "/dev")


class Bubblewrap:
    """Raises `InputError` unless it works here: a sandbox is never silently left out."""

    def __init__(
        self,
        settings: SandboxSettings,
        folder: Path,
        *,
        program: Path | None = None,
        named: Iterable[Path] = (),
    ) -> None:
        readable: list[str | Path] = [*_SYSTEM, sys.prefix, sys.base_prefix, *named]
        if settings.network:  # Often a link to somewhere under /run.
            readable.append(Path("/etc/resolv.conf").resolve())
        self._start = [_working_program(), *_ISOLATION, *_DEVICES]
        self._start += ["--share-net"] if settings.network else []
        self._mounts = _mounts("--ro-bind-try", readable)
        self._mounts += _mounts("--ro-bind", _existing(settings.read, folder))
        self._mounts += _mounts("--bind", _existing(settings.write, folder))
        shown = [Path(path) for path in self._mounts[2::3]]
        if program is not None:
            hidden = [
                path
                for path in dict.fromkeys((program, program.resolve()))
                if not any(path.is_relative_to(place) for place in shown)
            ]
            self._mounts += _mounts("--ro-bind", hidden)

    def around(self, arguments: Sequence[str], workspace: Path) -> list[str]:
        """The command line that runs `arguments` inside, with the trial's own home and /tmp."""
        private = []
        for name, seen_as in (("tmp", Path("/tmp")), ("home", Path.home())):
            (workspace.parent / name).mkdir(exist_ok=True)
            if seen_as != Path("/"):
                private += ["--bind", str(workspace.parent / name), str(seen_as)]
        return [
            *self._start,
            *private,
            *self._mounts,
            *_mounts("--bind", [workspace]),
            *("--remount-ro", "/", "--chdir", str(workspace), "--setenv", "TMPDIR", "/tmp", "--"),
            *arguments,
        ]


def _mounts(option: str, paths: Iterable[str | Path]) -> list[str]:
    return [word for path in dict.fromkeys(map(str, paths)) for word in (option, path, path)]


def _existing(paths: Iterable[str], folder: Path) -> list[Path]:
    found = [(folder / Path(path).expanduser()).resolve() for path in paths]
    for path in found:
        if not path.exists():
            raise InputError(f"the sandbox names {path}, which does not exist. Correct the path.")
    return found


@functools.cache
def _working_program() -> str:
    program = shutil.which("bwrap")
    if program is None:
        raise InputError(
            "the sandbox needs bubblewrap, which runs only on Linux. "
            "Install it, as with: apt-get install bubblewrap"
        )
    trial = [program, *_ISOLATION, *_DEVICES, *_mounts("--ro-bind-try", _SYSTEM), "/bin/true"]
    tried = subprocess.run(trial, capture_output=True, text=True, check=False)
    if tried.returncode != 0:
        raise InputError(
            f"bubblewrap cannot make a sandbox here: {tried.stderr.strip()}. "
            "Allow user namespaces, or run on a machine that does."
        )
    return program
