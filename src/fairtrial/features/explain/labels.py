"""Write a blind sheet of failures to label, and measure the assignment against the labels."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.agreement import Agreement, interval_of, rate_of
from fairtrial.analysis.sides import no_such_side
from fairtrial.core.atomic import replacing
from fairtrial.core.case import last_said
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.core.secrets import redact
from fairtrial.features.explain.categories import name_key
from fairtrial.features.explain.explanation import OTHER, Definition, Disagreement, LabelCheck
from fairtrial.features.explain.failures import Outcome, Subject
from fairtrial.formats.rows import read_rows
from fairtrial.metrics.judging.transcripts import transcript_of
from fairtrial.render.blocks import cell
from fairtrial.render.data import write_rows
from fairtrial.stats.agreement import cohen_kappa, confusion_matrix

_COLUMNS = ("run", "case", "variant", "label", "input", "answer", "reference", "transcript")
# A cell of Excel holds no more.
_LONGEST_CELL = 32_000


class Label(NamedTuple):
    failure: Outcome
    category: str


def write_sheet(subject: Subject, size: int, path: Path) -> int:
    """Write a random sample of the failures, without their categories, and return its size."""
    if path.suffix.lower() != ".csv":
        raise InputError("a sheet is written as CSV. Name a file that ends in .csv.", str(path))
    if path.exists():
        raise InputError("this file exists, and may hold labels. Name another.", str(path))
    failures = subject.failures
    if not failures:
        raise InputError(f"run {subject.run.id} has no failures, so there is nothing to label.")
    sample = random.Random(0).sample(failures, min(size, len(failures)))

    def row(failure: Outcome) -> list[str]:
        trial = failure.trial()
        texts = (last_said(trial.case.input), trial.trace.answer, trial.case.reference)
        shown = (redact(as_text(text)) for text in (*texts, transcript_of(trial.trace)))
        # With the word before it, a spreadsheet cannot take the id for a number.
        keys = [f"run {subject.run.id}", failure.case, trial.variant, ""]
        return [*keys, *(text[:_LONGEST_CELL] for text in shown)]

    # Without the byte-order mark, Excel garbles whatever is not ASCII.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as out:
        write_rows(_COLUMNS, map(row, sample), out)
    return len(sample)


def read_labels(path: Path, subject: Subject, definitions: Sequence[Definition]) -> list[Label]:
    """Read a table with `case` and `label` columns, or raise `InputError` for the first mistake."""
    names = {name_key(name): name for name in (*(each.name for each in definitions), OTHER)}
    labels: dict[Outcome, str] = {}
    # A sheet guards an id that a spreadsheet would run as a formula.
    guarded = {cell(failure.case): failure.case for failure in subject.failures}
    for row in read_rows(path, expected=(*_COLUMNS, "category")):
        cells = {str(key).strip().casefold(): as_text(v).strip() for key, v in row.data.items()}
        if not (given := " ".join((cells.get("label") or cells.get("category", "")).split())):
            continue
        if name_key(given) not in names:
            hint = did_you_mean(given, names.values()) or f" Use {', '.join(names.values())}."
            raise InputError(f'there is no category "{given}".{hint}', row.place)
        try:
            failure = _failure_in(subject, cells, guarded)
        except InputError as error:
            raise error.at(row.place) from None
        if labels.setdefault(failure, names[name_key(given)]) != names[name_key(given)]:
            raise InputError(f'case "{failure.case}" has two labels. Keep one.', row.place)
    if not labels:
        raise InputError('no row has a label. Put a category in the column "label".', str(path))
    return [Label(*each) for each in labels.items()]


def _failure_in(subject: Subject, cells: dict[str, str], guarded: dict[str, str]) -> Outcome:
    run_id = subject.run.id
    if cells.get("run") and not run_id.startswith(cells["run"].removeprefix("run ")):
        named = cells["run"].removeprefix("run ")
        raise InputError(f"this label is for run {named}, not {run_id}. Explain that run.")
    if not (case := cells.get("case") or cells.get("id")):
        raise InputError('this row names no case. Give its id in the column "case".')
    variant = cells.get("variant")
    sides = [
        side
        for side in subject.sides
        if not variant or variant in (side.variant, cell(side.variant))
    ]
    if not sides:
        raise no_such_side(f"run {run_id}", variant or "", [side.variant for side in subject.sides])
    outcomes = (side.outcomes.get(guarded.get(case, case)) for side in sides)
    found = [outcome for outcome in outcomes if outcome and outcome.failed]
    if not found:
        raise InputError(f'case "{case}" is no failure of run {run_id}. Correct or remove the row.')
    if len(found) > 1:
        raise InputError(f'several variants failed case "{case}". Add the column "variant".')
    return found[0]


def check_labels(labels: Sequence[Label]) -> LabelCheck:
    """Compare the labels with the categories that the failures were assigned."""
    rows = [(label, failure.category, failure) for failure, label in labels if failure.category]
    names = list(dict.fromkeys([*(row[0] for row in rows), *(row[1] for row in rows)]))
    table = confusion_matrix((row[0] for row in rows), (row[1] for row in rows), names)
    sizes = Counter(failure.unit for _, _, failure in rows).values()
    independent = len(rows) ** 2 / sum(size**2 for size in sizes) if rows else None
    agreement = Agreement(
        compared=len(rows),
        agreed=rate_of((failure.unit, label == assigned) for label, assigned, failure in rows),
        kappa=interval_of(cohen_kappa(table, independent=independent)) if rows else None,
        levels=tuple(names),
        confusion=tuple(map(tuple, table)),
    )
    disagreements = (
        Disagreement(case=failure.case, variant=failure.side.variant, label=label, assigned=given)
        for label, given, failure in rows
        if label != given
    )
    return LabelCheck(agreement=agreement, disagreements=tuple(disagreements))
