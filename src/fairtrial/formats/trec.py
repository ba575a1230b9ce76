"""Read TREC's relevance judgements (qrels) and run files."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError
from fairtrial.formats.rows import Row
from fairtrial.formats.text import Notice, ignore, open_text

_QRELS_LINE = "topic 0 document grade"
_RUN_LINE = "topic Q0 document rank score tag"
_HEADINGS = frozenset({"score", "relevance", "rel", "grade", "label"})
_SOURCES_IN_ANSWER = 10


class TrecFiles(Frozen):
    """Cases from a qrels file and a run file: one for each judged topic."""

    qrels: Path
    run: Path


def trec_rows(qrels: str | Path, run: str | Path) -> list[dict[str, Any]]:
    """Return a row for each judged topic, for the retrieval functions or as a suite's cases.

    A topic that the run lacks has retrieved nothing, as with `trec_eval -c`.

    Args:
        qrels: The file of relevance judgements.
        run: The file of ranked results.

    Example:
        >>> _ = Path("qrels").write_text("q1 0 doc7 1")
        >>> _ = Path("run").write_text("q1 Q0 doc7 1 0.9 mine")
        >>> [row["retrieved"] for row in trec_rows("qrels", "run")]
        [['doc7']]
    """
    return [row.data for row in read_trec(TrecFiles(qrels=Path(qrels), run=Path(run)), Path())]


def read_trec(files: TrecFiles, folder: Path, *, notice: Notice = ignore) -> Iterator[Row]:
    """Yield rows of `id`, `input`, `retrieved` (best first), `gold` (grades by id) and `answer`.

    The answer is the first few ids, for reports to show.
    """
    qrels, run = folder / files.qrels, folder / files.run
    grades, places = _read_qrels(qrels, notice)
    scores = _read_run(run, notice)
    if not grades.keys() & scores.keys():
        raise InputError(
            f'no topic here, such as "{next(iter(scores))}", is in {qrels}, which has '
            f'"{next(iter(grades))}". Use a run and judgements of the same topics.',
            str(run),
        )
    if unjudged := sorted(scores.keys() - grades.keys()):
        notice(f"{run}: topics with no judgements are left out: {_some(unjudged)}.")
    if unanswered := sorted(grades.keys() - scores.keys()):
        notice(f"{run}: judged topics with no results score 0: {_some(unanswered)}.")

    for topic, gold in grades.items():
        # trec_eval's order: the rank column is not read, and ties go to the later id.
        pairs = ((score, source) for source, score in scores.get(topic, {}).items())
        retrieved = [source for _, source in sorted(pairs, reverse=True)]
        answer = " ".join(retrieved[:_SOURCES_IN_ANSWER])
        data = {"id": topic, "input": topic, "answer": answer, "retrieved": retrieved, "gold": gold}
        yield Row(places[topic], data)


def _read_qrels(path: Path, notice: Notice) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
    """Return each topic's grades, and the place of each topic's first line."""
    grades: dict[str, dict[str, int]] = {}
    places: dict[str, str] = {}
    width = None
    for place, words in _lines(path, notice):
        if not grades and words[-1].lower() in _HEADINGS:
            continue
        width = width or len(words)  # BEIR's files leave the second column out.
        if len(words) != width or width not in (3, 4):
            raise _misshapen(words, _QRELS_LINE, place)
        topic, source, grade = words[0], words[-2], _number(words[-1], "grade", place)
        if not grade.is_integer():
            raise InputError(f'the grade is "{words[-1]}". Write a whole number.', place)
        places.setdefault(topic, place)
        if grades.setdefault(topic, {}).setdefault(source, int(grade)) != grade:
            problem = f'"{source}" already has another grade for topic {topic}. Keep one.'
            raise InputError(problem, place)
    if not grades:
        raise InputError(f"there are no judgements. Write lines of: {_QRELS_LINE}", str(path))
    return grades, places


def _read_run(path: Path, notice: Notice) -> dict[str, dict[str, float]]:
    scores: dict[str, dict[str, float]] = {}
    for place, words in _lines(path, notice):
        if len(words) < 6:  # trec_eval allows more, and does not read them.
            raise _misshapen(words, _RUN_LINE, place)
        if not scores and words[4].lower() in _HEADINGS:
            continue
        topic, _, source, rank, score = words[:5]
        _number(rank, "rank", place)  # If it is none, an id with a space has moved the columns.
        found = scores.setdefault(topic, {})
        if source in found:
            raise InputError(f'"{source}" is listed twice for topic {topic}. Keep one.', place)
        found[source] = _number(score, "score", place)
    if not scores:
        raise InputError(f"there are no results. Write lines of: {_RUN_LINE}", str(path))
    return scores


def _lines(path: Path, notice: Notice) -> Iterator[tuple[str, list[str]]]:
    name = str(path)
    with open_text(path, notice=notice) as file:
        for number, line in enumerate(file, 1):
            # Files that were joined keep each one's byte-order mark.
            words = line.lstrip("\ufeff").split()
            if '"' in line:  # As R and spreadsheets write text.
                words = [word.strip('"') for word in words]
            if words and not words[0].startswith("#"):
                yield f"{name}:{number}", words


def _number(word: str, name: str, place: str) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(f'the {name} is "{word}". Write a number, such as 2 or 0.5.', place)
    return number


def _misshapen(words: list[str], shape: str, place: str) -> InputError:
    return InputError(
        f"this line has {len(words)} column{'s' * (len(words) != 1)}. "
        f"Write it, with spaces or tabs between them, as: {shape}",
        place,
    )


def _some(topics: list[str]) -> str:
    return ", ".join(topics[:3]) + (f" and {len(topics) - 3} more" if len(topics) > 3 else "")
