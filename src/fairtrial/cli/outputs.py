"""`--output`: write a run's report or a comparison, in the format that the extension names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from pydantic import BaseModel

from fairtrial.analysis.results import Report
from fairtrial.core import hooks, reads
from fairtrial.core.atomic import replacing
from fairtrial.core.errors import InputError
from fairtrial.render.blocks import Line
from fairtrial.render.data import json_text, write_comparisons_csv, write_metrics_csv
from fairtrial.store.database import store_path
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun

if TYPE_CHECKING:
    from fairtrial.analysis.compare_runs import Compared
    from fairtrial.suite.model import Suite


EXTENSIONS = (".json", ".md", ".csv", ".xml", ".html")


def check_output(path: Path) -> None:
    """Refuse, before the run, a file that could not be written after it."""
    if _format_of(path) not in EXTENSIONS:
        raise InputError(f"a report's file must end in one of {', '.join(EXTENSIONS)}.", str(path))
    if path.is_dir():
        raise InputError("this is a folder. Name a file for --output.", str(path))
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not os.access(existing, os.W_OK) or (existing != path and not existing.is_dir()):
        raise InputError("this file cannot be written. Name another for --output.", str(path))
    reads.written.add(str(path.resolve()))


def write_report(path: Path, run: StoredRun, report: Report) -> None:
    """Write a run's report. Writers that a plain run does not need are imported on use."""
    if _format_of(path) == ".html":
        hooks.load(hooks.WRITERS["run page"])(path, run, report)
        return
    with _open_output(path) as out:
        match _format_of(path):
            case ".md":
                from fairtrial.render.markdown import run_markdown

                out.write(run_markdown(run, report))
            case ".csv":
                write_metrics_csv(report, out)
            case ".xml":
                from fairtrial.render.junit import write_junit

                write_junit(run, report, out)
            case _:
                out.write(json_text(report))


def write_comparison(path: Path, compared: "Compared", store: str | None) -> None:
    if _format_of(path) == ".html":
        hooks.load(hooks.WRITERS["comparison page"])(path, compared, store)
        return
    with _open_output(path) as out:
        match _format_of(path):
            case ".md":
                from fairtrial.render.comparison import compared_sections
                from fairtrial.render.markdown import markdown

                out.write(markdown(Line("Comparison"), compared_sections(compared)))
            case ".csv":
                write_comparisons_csv([*compared.comparisons, *compared.slices], out)
            case ".xml":
                from fairtrial.render.junit import write_comparisons_junit

                write_comparisons_junit(compared.comparisons, out)
            case _:
                out.write(json_text(compared))


def _is_job_summary(path: Path) -> bool:
    """Return whether this is GitHub's job summary, a Markdown file that each step appends to."""
    named = os.environ.get("GITHUB_STEP_SUMMARY")
    return path.absolute() == Path(named).absolute() if named else False


def _format_of(path: Path) -> str:
    return ".md" if _is_job_summary(path) else path.suffix.lower()


@contextmanager
def _open_output(path: Path) -> Iterator[TextIO]:
    if _is_job_summary(path):
        with path.open("a", encoding="utf-8", newline="") as out:
            yield out
    else:
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as out:
            yield out


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[str | None]) -> None:
    """Raise `InputError` if an output is also an input. An input may be a run's id."""
    read = {Path(name).resolve() for name in inputs if name}
    for output in outputs:
        if output.resolve() in read:
            raise InputError(f"--output would overwrite {output}. Name another file.")


def refuse_to_overwrite_suite(outputs: Iterable[Path], suite: "Suite") -> None:
    """Raise `InputError` if an output is the suite, its cases or any file that it names."""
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


def refuse_to_overwrite_stored(outputs: Iterable[Path], store: str | None) -> None:
    """Raise `InputError` if the suite of any stored run names an output."""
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
