"""Read a query's row into a `Ranking`, whose measures are those of trec_eval."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, from_json
from fairtrial.metrics.checks.matching import acceptable, plain, shown, switch

Query = Mapping[str, Any]

_ID_KEYS = ("source_id", "id", "doc_id", "source")
# Fewer scores than this are too often in rising order by chance.
_FEWEST_RISING = 4
_ANY_FOLDER = "**/"
_LOOKS_LISTED = re.compile(r"[,;|\n]|^\[")


@dataclass(frozen=True, slots=True)
class Ranking:
    """One query's results, cut at `k`, beside its judgements."""

    ranks: dict[str, int]
    """Each source that was retrieved, best first, with its rank from 1."""
    grades: dict[str, float]
    gold: frozenset[str]
    """The sources whose grade is high enough to count as relevant."""
    k: int | None

    @property
    def gold_ranks(self) -> list[int]:
        return [rank for source, rank in self.ranks.items() if source in self.gold]

    def hit(self) -> float:
        return 1.0 if self.gold_ranks else 0.0

    def recall(self) -> float:
        return _share(len(self.gold_ranks), len(self.gold))

    def precision(self) -> float:
        return _share(len(self.gold_ranks), self.k or len(self.ranks))

    def reciprocal_rank(self) -> float:
        return _share(1, min(self.gold_ranks, default=0))

    def average_precision(self, capped: bool = False) -> float:
        total = sum(found / rank for found, rank in enumerate(self.gold_ranks, 1))
        return _share(total, min(len(self.gold), self.k) if capped and self.k else len(self.gold))

    def ndcg(self) -> float:
        ideal = sorted(self.grades.values(), reverse=True)[: self.k]
        gained = _gain((rank, self.grades.get(source, 0)) for source, rank in self.ranks.items())
        return min(1.0, _share(gained, _gain(enumerate(ideal, 1))))


def check_options(*, k: int | None = None, min_grade: float = 1, **_: Any) -> None:
    if k is not None and (isinstance(k, bool) or not isinstance(k, int) or k < 1):
        raise InputError(f"k is {k!r}. Give a whole number from 1 up, or null for all results.")
    if not min_grade > 0:
        raise InputError(f"min_grade is {min_grade!r}. Give a grade above 0.")


def ranking_of(row: Query, k: int | None, min_grade: float = 1) -> Ranking | None:
    """Return a row's first `k` results with the judgements, or `None` if the row has none."""
    check_options(k=k, min_grade=min_grade)
    grades = _grades(row)
    gold = frozenset(source for source, grade in grades.items() if grade >= min_grade)
    entries = _named_as_judged(_with_paths_as_judged(_retrieved(row), grades), grades)
    for entry in entries:
        if isinstance(entry, dict) and entry.get("is_gold") is not None:
            _is_gold(entry, grades, min_grade)
    if not grades:
        return None
    ranks = {source: rank for source, rank in _ranks(entries).items() if k is None or rank <= k}
    return Ranking(ranks, grades, gold, k)


def is_unanswered(row: Query) -> bool | None:
    """Return whether the system gave no answer, or `None` if the row does not say."""
    declined = switch(row.get("no_answer"), "no_answer")
    if declined or (declined is not None and row.get("answer") is None):
        return declined
    return not as_text(row["answer"]).strip() if "answer" in row else None


def gold_citations(row: Query) -> list[bool]:
    """Return whether each citation is gold. The list is empty if no gold sources are known."""
    citations = _entries(row.get("citations"), "citations")
    grades = _grades(row)
    verdicts = []
    for entry in _with_paths_as_judged(citations, grades):
        marked = switch(entry.get("is_gold"), "is_gold") if isinstance(entry, dict) else None
        if marked is not None and not (grades and any(key in entry for key in _ID_KEYS)):
            verdicts.append(marked)
        elif grades:
            verdicts.append(_is_gold(entry, grades, 1))
    return verdicts


def milliseconds(row: Query, field: str) -> float | None:
    value = row.get(field)
    return None if value is None or value == "" else _number(value, field)


def _retrieved(row: Query) -> list[Any]:
    for key in ("retrieved", "sources"):
        if row.get(key) is not None:
            given = _decoded(row[key], key)
            if isinstance(given, list | tuple):
                _refuse_distances(acceptable(given))
            return _entries(given, key)
    if "retrieved" in row or "sources" in row:
        return []
    raise InputError(
        'there is no "retrieved" or "sources". Have the target return {"retrieved": [ids]}, '
        "with [] for none, or give the case that key."
    )


def _with_paths_as_judged(entries: list[Any], grades: Mapping[str, float]) -> list[Any]:
    """Give a gold id such as `**/fares.md` to each result whose path or URL ends in that way."""
    if not any(source.startswith(_ANY_FOLDER) for source in grades):
        return entries

    def judged(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        parts = re.split(r"[/\\]", plain(name))
        endings = (_ANY_FOLDER + "/".join(parts[start:]) for start in range(len(parts)))
        return next((ending for ending in endings if ending in grades), name)

    def renamed(entry: dict[str, Any]) -> dict[str, Any]:
        changed = {key: judged(entry[key]) for key in _ID_KEYS if key in entry}
        if isinstance(names := entry.get("names"), dict):
            changed["names"] = {kind: judged(name) for kind, name in names.items()}
        return entry | changed

    return [renamed(each) if isinstance(each, dict) else judged(each) for each in entries]


def _named_as_judged(entries: list[Any], grades: Mapping[str, float]) -> list[Any]:
    """Name all results in the way that the judgements do, where each has several `names`."""
    known = [each.get("names") if isinstance(each, dict) else None for each in entries]
    names = [each if isinstance(each, dict) else {} for each in known]
    judged = Counter(key for own in names for key in own if plain(str(own[key])) in grades)
    if not judged:
        return entries
    key = max(judged, key=judged.__getitem__)
    return [own.get(key, entry) for entry, own in zip(entries, names, strict=True)]


def _refuse_distances(entries: list[Any]) -> None:
    """Refuse scores that rise down the list, since many vector stores call a distance a score."""
    scores = _column(entries, "score")
    are_rising = len(set(scores)) >= _FEWEST_RISING and scores == sorted(scores)
    if are_rising and not _column(entries, "rank"):
        raise InputError(
            "the scores rise down the list, as distances do, so ordering by score would reverse "
            'it. Name that key "distance", or give each result a "rank".'
        )


def _entries(value: Any, name: str) -> list[Any]:
    listed = _decoded(value, name)
    if isinstance(listed, Mapping):
        if any(key in listed for key in _ID_KEYS):
            return [dict(listed)]
        return [{"source_id": source, "score": score} for source, score in listed.items()]
    return acceptable(listed)


def _grades(row: Query) -> dict[str, float]:
    name = "gold" if "gold" in row else "reference"
    gold = _decoded(row.get(name), name)
    if isinstance(gold, Mapping):
        return {_source(source): _number(grade, "a grade") for source, grade in gold.items()}
    return {
        _source(one): _number(one.get("grade", 1), "a grade") if isinstance(one, dict) else 1.0
        for one in acceptable(list(gold) if isinstance(gold, set | frozenset) else gold)
    }


def _decoded(value: Any, name: str) -> Any:
    """Read a spreadsheet's cell as a single id or as JSON. Any other split would be a guess."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith(("[", "{")):
        try:
            return from_json(text)
        except ValueError:
            pass
    if _LOOKS_LISTED.search(text):
        raise InputError(
            f'{name} is {shown(text)}, which may be one id or several. Write a list: ["a", "b"].'
        )
    return text


def _ranks(entries: list[Any]) -> dict[str, int]:
    """Return each source's best rank, counted after duplicates are removed."""
    sources = [_source(entry) for entry in entries]
    given, scores = _column(entries, "rank"), _column(entries, "score")
    order = list(range(len(entries)))
    if scores:
        order.sort(key=lambda index: (scores[index], sources[index]), reverse=True)
    if given:
        order.sort(key=given.__getitem__)

    ranks: dict[str, int] = {}
    rank = 0
    for position, index in enumerate(order):
        if sources[index] not in ranks:
            copies = position - len(ranks)
            rank = max(rank + 1, int(given[index]) - copies if given else 0)
            ranks[sources[index]] = rank
    return ranks


def _column(entries: list[Any], key: str) -> list[float]:
    """Return every entry's number under a key, or an empty list if no entry has the key."""
    values = [entry.get(key) for entry in entries if isinstance(entry, dict)]
    numbers = [_number(value, f"a {key}") for value in values if value is not None]
    if 0 < len(numbers) < len(entries):
        raise InputError(f'only some results have a "{key}". Give it for all of them, or none.')
    return numbers


def _source(entry: Any) -> str:
    source = entry
    if isinstance(entry, dict):
        source = next((entry[key] for key in _ID_KEYS if entry.get(key) is not None), None)
    if isinstance(source, float) and source.is_integer():
        source = int(source)
    if source is None or isinstance(source, dict | list | tuple | set | bool):
        raise InputError(f'{shown(entry)} has no id. Give an id, or an object with "source_id".')
    return plain(str(source))


def _number(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} is {shown(value)}. Give a number.")
    return number


def _is_gold(entry: Any, grades: dict[str, float], min_grade: float) -> bool:
    """Return whether the judgements make an entry gold. The entry's `is_gold` must agree."""
    source = _source(entry)
    grade = grades.get(source, 0)
    marked = switch(entry.get("is_gold"), "is_gold") if isinstance(entry, dict) else None
    if (marked and grade <= 0) or (marked is False and grade >= min_grade):
        raise InputError(
            f'{shown(source)} has "is_gold": {shown(marked)}, but "gold" says otherwise. '
            'Correct one of them, or leave "is_gold" out.'
        )
    return grade >= min_grade


def _gain(graded_ranks: Iterable[tuple[int, float]]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in graded_ranks if grade > 0)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
