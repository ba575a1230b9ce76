"""Read verdicts that were recorded elsewhere, with their labels."""

import functools
import itertools
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError, did_you_mean, errors_at
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Scale
from fairtrial.features.calibration.judges import Judged, Judgement
from fairtrial.features.calibration.model import Material
from fairtrial.features.labels.summary import PAIR_WORDS, Words, pair_median, read_value
from fairtrial.formats.cells import is_blank
from fairtrial.formats.columns import MISSING, find
from fairtrial.formats.row import ROLE_NAMES
from fairtrial.formats.rows import Row, read_rows
from fairtrial.metrics.judging.inputs import texts_in


class Paths(NamedTuple):
    """The column or dotted path of each part of a record."""

    label: str | None = None
    verdict: str | None = None
    swapped: str | None = None
    """The verdict with the second answer shown first, already mapped back to the first order."""
    answers: tuple[str, str] | None = None


_USUAL = Paths("label", "verdict")
_LLMBAR = Paths(
    "label",
    "results.0.swap = False.winner",
    "results.0.swap = True.winner",
    ("output_1", "output_2"),
)
_ANY_NUMBER = Scale(low=None, high=None)
_YES_AND_NO: Words = {"pass": 1, "fail": 0, "yes": 1, "no": 0, "true": 1, "false": 0}


def recorded_in(path: Path, name: str, given: Paths, words: Words) -> Judged:
    """Read a file's labelled records. A swapped verdict or two answers make them pairs."""
    notices: list[str] = []
    expected = [each for each in (*given[:3], *_USUAL[:3]) if each]
    rows = [row for row in read_rows(path, notice=notices.append, expected=expected) if row.data]
    if not rows:
        raise InputError("there are no records in this file. Name another.", str(path))
    is_llmbar = not given.verdict and find(rows[0].data, "results.0.swap = False") is not MISSING
    defaults = _LLMBAR if is_llmbar else _USUAL
    paths = defaults._replace(**{name: own for name, own in given._asdict().items() if own})
    _check_paths(paths, rows)

    of_pairs = bool(paths.swapped or paths.answers)
    reader = _Reader(
        paths,
        None if of_pairs else _ANY_NUMBER,
        {**(PAIR_WORDS if of_pairs else _YES_AND_NO), **words},
    )
    judgements = list(filter(None, map(reader.judgement, rows, itertools.count())))
    scale = None if of_pairs else _scale_of(judgements)
    if scale:
        judgements = [_within(each, scale) for each in judgements]
    if not judgements:
        raise InputError(f'no record has a label in "{paths.label}". Give --labels.', str(path))
    if all(each.verdict is None for each in judgements):
        first = as_text(_at(rows[0], paths.verdict))[:60]
        raise InputError(
            f'no verdict can be read, and the first is "{first}". '
            "Give words their values with --map WORD=NUMBER.",
            rows[0].place,
        )
    unlabelled = len(rows) - len(judgements)
    return Judged(
        name, scale, judgements, bool(paths.swapped), unlabelled=unlabelled, notices=notices
    )


class _Reader(NamedTuple):
    paths: Paths
    scale: Scale | None
    words: Words

    def judgement(self, row: Row, index: int) -> Judgement | None:
        if (given := _at(row, self.paths.label)) is None:
            return None
        with errors_at(row.place):
            label = read_value(given, self.scale, self.words)
        samples = self._samples(_at(row, self.paths.verdict))
        settled = functools.partial(_median, of_pairs=self.scale is None)
        own_id, group = _first(row, "id"), _first(row, "group")
        return Judgement(
            id=own_id or f"record {index} ({row.place})",
            unit=index if group is None else group,
            label=label,
            verdict=settled(samples),
            swapped=settled(self._samples(_at(row, self.paths.swapped))),
            samples=() if None in samples else samples,
            material=self._material(row),
            reason=_first(row, "reason"),
        )

    def _material(self, row: Row) -> Material:
        def text_of(role: str) -> str | None:
            return _first(row, *ROLE_NAMES[role])

        pair = [as_text(_at(row, path)) for path in self.paths.answers or ()]
        contexts = (text for name in ROLE_NAMES["contexts"] for text in texts_in(_at(row, name)))
        return Material(
            input=text_of("input"),
            setup_context=text_of("setup_context"),
            contexts=tuple(contexts),
            reference=text_of("reference"),
            answer=pair[0] if pair else text_of("answer"),
            other_answer=pair[1] if pair else None,
        )

    def _samples(self, given: Any) -> tuple[float | None, ...]:
        """Return a verdict's samples. A list holds several."""
        return tuple(map(self._verdict, given if isinstance(given, list) else [given]))

    def _verdict(self, given: Any) -> float | None:
        try:
            return None if given is None else read_value(given, self.scale, self.words)
        except InputError:
            return None


def _check_paths(paths: Paths, rows: list[Row]) -> None:
    flags = ("--labels", "--verdict", "--swapped", "--answers", "--answers")
    for flag, path in zip(flags, (*paths[:3], *(paths.answers or ())), strict=False):
        if path and all(find(row.data, path) is MISSING for row in rows):
            columns = [str(name) for name in rows[0].data]
            hint = did_you_mean(path, columns) or f" They have {', '.join(columns[:20])}."
            judging = " To have a judge give verdicts now, add --judge and --metric."
            raise InputError(
                f'no record has a "{path}".{hint} Name its column or path with {flag}.'
                + (judging if flag == "--verdict" else ""),
                rows[0].place,
            )


def _at(row: Row, path: str | None) -> Any:
    found = find(row.data, path) if path else MISSING
    return None if found is MISSING or is_blank(found) else found


def _first(row: Row, *names: str) -> str | None:
    return next((as_text(found) for name in names if (found := _at(row, name)) is not None), None)


def _median(samples: tuple[float | None, ...], *, of_pairs: bool) -> float | None:
    read = [sample for sample in samples if sample is not None]
    if not read or len(read) < len(samples):
        return None
    return pair_median(read) if of_pairs else statistics.median(read)


def _scale_of(judgements: list[Judgement]) -> Scale:
    """Return the scale from 0 to 1 if the labels fit, or else the range of all the values."""
    values = {each.label for each in judgements}
    if all(map(Scale().holds, values)):
        return Scale()
    values |= {each.verdict for each in judgements if each.verdict is not None}
    return Scale(low=min(values), high=max(values)) if len(values) > 1 else _ANY_NUMBER


def _within(judgement: Judgement, scale: Scale) -> Judgement:
    verdict = judgement.verdict
    return (
        judgement if verdict is None or scale.holds(verdict) else judgement._replace(verdict=None)
    )
