"""Keep a command's output from taking the place of its input."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from fairtrial.core.errors import InputError
from fairtrial.store.database import store_path
from fairtrial.store.runs import Store

if TYPE_CHECKING:
    from fairtrial.suite.model import Suite


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[str | None]) -> None:
    """An input that names no file, such as a run's id, does no harm."""
    read = {Path(name).resolve() for name in inputs if name}
    for output in outputs:
        if output.resolve() in read:
            raise InputError(f"--output would overwrite {output}. Name another file.")


def spare_suite(outputs: Iterable[Path], suite: "Suite") -> None:
    """A report must not take the place of the cases, a prompt or any file that the suite names."""
    existing = {path.resolve(): path for path in outputs if path.exists()}
    if not existing:
        return
    names = {path.name for path in existing}
    for named in (suite.path and suite.path.resolve(), *_texts_in(suite)):
        if named and Path(named).name in names and (suite.folder / named).resolve() in existing:
            raise InputError(
                "the suite reads this file. Name another for --output.",
                str(existing[(suite.folder / named).resolve()]),
            )


def spare_stored_suites(outputs: Iterable[Path], store: str | None) -> None:
    """The same for a command that has no suite but the text that the stored runs keep."""
    existing = [path for path in outputs if path.exists()]
    if not existing or not store_path(store).exists():
        return
    with Store(store) as opened:
        for run in opened.runs():
            for path in existing:
                if run.record.suite_names(path.name):
                    raise InputError(
                        f"the suite of run {run.id} names this file. Name another for --output.",
                        str(path),
                    )


def _texts_in(value: object) -> Iterator[str | Path]:
    if isinstance(value, str | Path):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from _texts_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
