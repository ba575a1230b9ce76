"""Find the log files in a folder, and read each file's records."""

import re
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.formats.jsonstream import OnBroken
from fairtrial.formats.text import Notice, open_text
from fairtrial.logs.records import Record, RecordStream

NAMES_SHOWN = 5
# With what compression and rotation add: `calls.jsonl.1.gz`, `calls.log.2025-01-02`.
_LOG_NAME = re.compile(r"\.(json|jsonl|ndjson|log)([.-][\d._-]+)?(\.gz)?$", re.IGNORECASE)


def is_log_name(path: Path) -> bool:
    return bool(_LOG_NAME.search(path.name))


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files that are not hidden, `turn2` before `turn10`. Links are not walked into."""
    names = sorted((path.name for path in folder.iterdir()), key=_natural_order)
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.is_dir() and not path.is_symlink():
            yield from files_under(path)
        else:
            yield path


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def find_logs(folder: Path, notice: Notice) -> Iterator[Path]:
    found, others, names = False, 0, []
    for path in files_under(folder):
        if path.is_file() and (is_log_name(path) or _starts_as_json(path)):
            found = True
            yield path
        elif (others := others + 1) <= NAMES_SHOWN:
            names.append(str(path.relative_to(folder)))
    if not found:
        raise InputError("this folder has no JSON or JSONL file. Check the path.", str(folder))
    if others:
        more = f" and {others - len(names)} more" if others > len(names) else ""
        notice(f"{folder}: passed over what is not a log: {', '.join(names)}{more}.")


def _starts_as_json(path: Path) -> bool:
    """Return whether a file starts as JSON, as output saved as `run.txt` or `out` may."""
    try:
        with path.open("rb") as file:
            head = b"".join(file.read(64).split())
    except OSError:
        return False
    return path.suffix != ".ipynb" and head.startswith((b'{"', b'[{"'))


def read_records(
    path: Path, encoding: str | None, notice: Notice, on_broken: OnBroken
) -> Iterator[Record]:
    empty = True
    try:
        with open_text(path, encoding=encoding, notice=notice, lenient=True) as file:
            stream = RecordStream(file, str(path))
            empty = not stream.peek()
            yield from stream.log_records(on_broken)
    except InputError as error:
        on_broken(error)
    else:
        if empty:
            notice(f"{path}: passed over, since it is empty.")
