"""Read a file or a folder of logs."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.trial import Trial
from fairtrial.formats.jsonstream import OnBroken
from fairtrial.formats.logs.fields import Fields
from fairtrial.formats.logs.records import Record, RecordStream
from fairtrial.formats.logs.source import LogSource, files_under, is_log_name
from fairtrial.formats.text import Notice, ignore, open_text, unreadable_file

_NAMES_SHOWN = 5


class Unreadable(NamedTuple):
    """A record that gave no trace. `place` is `file:line`, or the file if all of it was lost."""

    place: str
    problem: str


def read_logs(
    source: LogSource | str | Path,
    folder: Path,
    on_unreadable: Callable[[Unreadable], None],
    notice: Notice = ignore,
) -> Iterator[Trial]:
    """Each trial in the logs, without scores. The path is relative to `folder`.

    `notice` is told what was passed over, such as a licence beside the logs. Raises `InputError`
    if the path does not exist, or is a folder with no logs.
    """
    # Every suite loads this module, and few need a reader for each format.
    from fairtrial.formats.logs.reader import LogReader

    source = LogSource.model_validate(source)
    root = folder / source.path.expanduser()
    fields = Fields(source.fields)

    def on_broken(error: InputError) -> None:
        on_unreadable(Unreadable(error.place or str(root), error.problem))

    try:
        root.stat()
        several = root.is_dir() and len(list(islice(_logs(root, ignore), 2))) > 1
        with closing(LogReader(source.format, fields, on_broken)) as reader:
            for path in _logs(root, notice) if root.is_dir() else [root]:
                lose = partial(reader.lose, str(path))
                for record in _records(path, source.encoding, notice, lose):
                    if several and record.in_array:
                        reader.unnamed_model = path.name.rpartition(".json")[0] or path.name
                    else:
                        reader.unnamed_model = None
                    yield from reader.add(record)
            yield from reader.finish()
    except OSError as error:
        raise unreadable_file(Path(error.filename or root), error) from None

    for place in reader.cut_off[:_NAMES_SHOWN]:
        notice(f"{place}: a turn in this log has no end, so steps and tokens may be missing.")
    if (more := len(reader.cut_off) - _NAMES_SHOWN) > 0:
        notice(f"{root}: more sessions with a turn that has no end: {more}.")
    for what, count in reader.passed_over.items():
        notice(f"{root}: passed over {what}: {count}.")
    for name in fields.never_found():
        notice(f'{root}: no record has "{source.fields[name]}", which `fields:` gives for {name}.')


def _logs(folder: Path, notice: Notice) -> Iterator[Path]:
    found, others, names = False, 0, []
    for path in files_under(folder):
        if path.is_file() and (is_log_name(path) or _starts_as_json(path)):
            found = True
            yield path
        elif (others := others + 1) <= _NAMES_SHOWN:
            names.append(str(path.relative_to(folder)))
    if not found:
        raise InputError("this folder has no JSON or JSONL file. Check the path.", str(folder))
    if others:
        more = f" and {others - len(names)} more" if others > len(names) else ""
        notice(f"{folder}: passed over what is not a log: {', '.join(names)}{more}.")


def _starts_as_json(path: Path) -> bool:
    """For output that was saved as `run.txt` or `out`."""
    try:
        with path.open("rb") as file:
            head = b"".join(file.read(64).split())
    except OSError:
        return False
    return path.suffix != ".ipynb" and head.startswith((b'{"', b'[{"'))


def _records(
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
