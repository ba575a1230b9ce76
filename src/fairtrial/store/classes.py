"""Read which class each case of `classification` has, and which classes its answers named."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fairtrial.core.classes import class_key, class_of
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import WITH_SCORE, CaseTally, Positions, cases_of, tally_cases


def classified_cases(
    run: StoredRun, variant: str, metric: str, only: Positions = None, *, by_id: bool = False
) -> Iterator[CaseTally]:
    """Yield the tallies with their `classes`, for the cases that have a reference.

    The class comes from the case, since a trial that crashed or was never played records none.
    """
    expected = {position: class_of(case, metric) for position, case in cases_of(run)}
    known = {*expected.values(), *map(class_key, run.record.metrics[metric].classes or ())} - {""}
    confused: dict[int, Counter[str]] = defaultdict(Counter)
    for position, answer in wrong_answers(run, variant, metric):
        if (named := class_key(answer)) in known and named != expected[position]:
            confused[position][named] += 1
    for case in tally_cases(run, variant, metric, only, by_id=by_id):
        if own := expected[case.position]:
            others = dict(sorted(confused.get(case.position, {}).items()))
            yield case._replace(classes=to_json([own, others]))


def wrong_answers(run: StoredRun, variant: str, metric: str) -> Iterator[tuple[int, str]]:
    """Yield each wrong answer, shortened, with its case's position. A crash gave no answer."""
    rows = run.db.execute(
        f"SELECT t.position, s.body FROM trials t CROSS {WITH_SCORE} WHERE t.run = :run "
        f"AND t.variant = :variant AND {run.counted('t')} AND s.value = 0",
        {"run": run.key, "variant": variant, "metric": metric},
    )
    for position, body in rows:
        if parts := from_json(body).get("parts"):
            yield position, parts["answer"]
