"""Pair a stored run's scores with labels from the store, a file or a column."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.core.case import Case, own_case
from fairtrial.core.errors import InputError, did_you_mean, errors_at
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Score
from fairtrial.features.calibration.judges import Judged, Judgement
from fairtrial.features.calibration.model import Material
from fairtrial.features.labels.summary import (
    PREFERENCE,
    Words,
    labelled_trials,
    pair_median,
    pair_values,
    read_value,
)
from fairtrial.formats.cells import is_blank
from fairtrial.formats.columns import MISSING, find
from fairtrial.metrics.catalog import all_metrics
from fairtrial.metrics.definition import EvalContext, Item, definition_of
from fairtrial.metrics.judging.inputs import question_and_answer, texts_in
from fairtrial.metrics.judging.prompts import find_prompt, prompt_names
from fairtrial.metrics.judging.transcripts import transcript_of
from fairtrial.metrics.rivals.parts import Duels, settle_swap
from fairtrial.metrics.scoring import make_item
from fairtrial.stats.means import Groups
from fairtrial.store.labels import Label, consensus, scale_of, settled_slots, values_by_trace
from fairtrial.store.queues import Candidate, in_plan_order
from fairtrial.store.stored_run import StoredRun


def label_in(case: Case, column: str, output: Mapping[str, Any] | None = None) -> Any:
    """Return a column's value from the output or else the case, or `None` if it is blank."""
    own = {"reference": case.reference, "metadata": case.metadata}
    for source in (output or {}, case.fields, case.metadata, own):
        if (found := find(source, column)) is not MISSING:
            return None if is_blank(found) else found
    return None


def no_labels_in(column: str, case: Case) -> InputError:
    hint = did_you_mean(column, [*case.fields, *case.metadata]) or " Name a column or a file."
    return InputError(f'--labels: no case has a "{column}", and there is no such file.{hint}')


def column_labels(run: StoredRun, metric: str, column: str, words: Words) -> list[Label]:
    """Return a label for each trial that has a value in the column."""
    labels: dict[int, Label] = {}  # Trials that share a trace share its label.
    scale = scale_of(run, metric)
    for variant in run.record.variants:
        for trial in in_plan_order(run, None, variant):
            trace = run.trace(trial.trace)
            case = own_case(run.case(trial.slot.position), trace)
            if (given := label_in(case, column, trace.output)) is None:
                continue
            with errors_at(f'case "{case.id}"'):
                value = read_value(given, scale, words)
            labels.setdefault(trial.trace, Label(trial.trace, metric, value, column))
    if not labels:
        raise no_labels_in(column, run.case(next(run.case_keys())[0]))
    return list(labels.values())


def labels_for(run: StoredRun, metric: str, labels: list[Label]) -> list[Label]:
    """Return the metric's labels. With none, `pairwise` falls back on the plain A/B labels."""
    own = [label for label in labels if label.metric == metric]
    record = run.record.metrics.get(metric)
    if own or record is None or record.source != "pairwise":
        return own
    return [label for label in labels if label.metric == PREFERENCE and label.other is not None]


def judged_in(run: StoredRun, metric: str, labels: list[Label]) -> Judged:
    """Pair the metric's scores with the labels of single trials, or else with the A/B labels."""
    labels = labels_for(run, metric, labels)
    values = values_by_trace(labels)
    judged = Judged(
        run.record.judge or metric,
        scale_of(run, metric) if values else None,
        metric=metric,
        run=run.id,
    )
    settled, scores = settled_slots(run, metric), []
    shown = _shown_by(run.record.metrics[metric].source)
    for trial, label, other in (_singles if values else _pairs)(run, labels, judged):
        score = run.scores(trial.slot).get(metric)
        if score and score.status != "pending" and trial.ok and trial.slot not in settled:
            judgement = _judgement(run, trial, label, score, shown)
            judged.judgements.append(_of_pair(judgement, score, run, other) if other else judgement)
            scores.append(score)
        else:
            judged.not_judged += 1
    if not judged.judgements:
        raise InputError(
            f"no trial of run {run.id} has both a label and a score that {metric} gave. Draw a "
            f"sample with `fairtrial labels {run.id} --sample 50`, or give --labels."
        )
    if values:  # A pair's calls are shared between its two trials, so neither has its price.
        _add_cost(judged, scores, run)
    else:
        _add_cost_of_pairs(judged, run)
    return judged


_Labelled = Iterator[tuple[Candidate, float, Candidate | None]]


def _singles(run: StoredRun, labels: list[Label], judged: Judged) -> _Labelled:
    assert judged.scale is not None
    values, split = values_by_trace(labels), 0
    for variant in run.record.variants:
        for trial in in_plan_order(run, None, variant):
            if trial.trace not in values:
                judged.unlabelled += 1
            elif (label := consensus(values[trial.trace], judged.scale)) is None:
                split += 1
            else:
                yield trial, label, None
    if split:
        judged.notices.append(f"Left out, since their labellers are evenly split: {split:,}.")


def _pairs(run: StoredRun, labels: list[Label], judged: Judged) -> _Labelled:
    judged.both_orders = run.record.metrics[judged.metric or ""].source == "pairwise"
    if labels and not judged.both_orders:
        raise InputError(
            f"{judged.metric} has only A/B labels, and does not judge pairs. "
            "Label single trials for it, or calibrate `pairwise`."
        )
    pairs = pair_values(labels, labelled_trials(run, labels), list(run.record.variants))
    for (a, b), label in pairs.items():
        yield a._replace(ok=a.ok and b.ok), label, b


def _of_pair(judgement: Judgement, score: Score, run: StoredRun, other: Candidate) -> Judgement:
    """Replace the score's value with the verdict of each order against this rival."""
    rival = {"other_answer": as_text(run.trace(other.trace).answer)}
    judgement = judgement._replace(
        id=f"{judgement.id} against {other.slot.variant}",
        material=judgement.material.model_copy(update=rival),
    )
    duel = score.parts and Duels.model_validate(score.parts).rivals.get(other.slot.variant)
    if not duel:
        return judgement._replace(verdict=None)
    if not duel.swaps:  # The two answers were the same.
        return judgement._replace(verdict=duel.share, swapped=duel.share)
    first, swapped = (
        pair_median([swap.shares[order] for swap in duel.swaps])
        for order in (duel.first_in, 1 - duel.first_in)
    )
    samples, reason = tuple(map(settle_swap, duel.swaps)), duel.swaps[0].reasons[duel.first_in]
    return judgement._replace(verdict=first, swapped=swapped, samples=samples, reason=reason)


def _judgement(
    run: StoredRun, trial: Candidate, label: float, score: Score, shown: set[str]
) -> Judgement:
    item = make_item(run.case(trial.slot.position), run.trace(trial.trace))
    parts = score.parts if isinstance(score.parts, dict) else {}
    name = [item["id"]] + [trial.slot.variant] * (len(run.record.variants) > 1)
    name += [f"repeat {trial.slot.repeat}"] * bool(trial.slot.repeat)
    # A panel's samples differ by judge, which says nothing of any one judge's consistency.
    samples = parts.get("samples") if "votes" not in parts else None
    is_samples = isinstance(samples, list) and all(isinstance(s, float | None) for s in samples)
    return Judgement(
        id=" · ".join(name),
        unit=trial.unit,
        label=label,
        verdict=score.value,
        samples=tuple(samples or ()) if is_samples else (),
        material=_material(item, shown),
        reason=score.reason,
        error=score.reason if score.status == "error" else None,
        applies=score.status != "not_applicable",
    )


def _shown_by(source: str) -> set[str]:
    """Return what a metric's prompts show. A user's own metric may have shown anything."""
    function = all_metrics().get(source)
    if function is None or not definition_of(function).prompts or source.startswith("evals."):
        return {"setup_context", "contexts", "reference"}
    prompts = [find_prompt(EvalContext(), name) for name in prompt_names(function)]
    names = {name for each in prompts for name in each.variables | each.optional_variables}
    names |= {"contexts"} if names & {"context", "excerpt", "excerpts", "evidence"} else set()
    return names.union(definition_of(function).needs)


def _material(item: Item, shown: set[str]) -> Material:
    given, trace = question_and_answer(item), item["trace"]
    contexts = texts_in(item.get("excerpts") or item.get("contexts"))
    has_steps = bool(shown & {"transcript", "record"} and (trace.tool_calls or item["turns"]))
    return Material(
        input=item["question"],
        setup_context=given["setup_context"] if "setup_context" in shown else None,
        contexts=tuple(contexts) if "contexts" in shown else (),
        reference=as_text(given["reference"]) or None if "reference" in shown else None,
        transcript=transcript_of(trace) if has_steps else None,
        answer=as_text(item["answer"]),
    )


def _add_cost(judged: Judged, scores: list[Score], run: StoredRun) -> None:
    """Set the cost from the scores that were paid for, since a cached reply has no price."""
    costs = [score.usage.cost_usd for score in scores if score.usage]
    known = [cost for cost in costs if cost is not None]
    if known:
        asked = sum(bool(score.raw or score.usage) for score in scores) / len(scores)
        judged.cost_per_1000 = 1000 * statistics.fmean(known) * asked
        spent = run.spending()["judge"]
        if len(run.record.metrics) == 1 and spent.calls and not spent.unknown_cost:
            # A score may be paid for only in part, as when one sample of three was cached.
            replies = statistics.fmean(len(score.raw) for score in scores)
            in_full = 1000 * replies * spent.cost_usd / spent.calls
            judged.cost_per_1000 = max(judged.cost_per_1000, in_full)
    elif not costs and any(score.raw for score in scores):
        judged.notices.append("Every reply came from the cache, so this run shows no cost.")


def _add_cost_of_pairs(judged: Judged, run: StoredRun) -> None:
    metric = judged.metric or ""
    variants = len(run.record.variants)
    scored, costs = 0, Groups()
    for planned in run.plan():
        score = run.scores(planned.slot).get(metric)
        scored += score is not None
        if score and score.usage:
            if score.usage.cost_usd is None:
                return
            costs.add(score.usage.cost_usd)
    if costs.count and variants > 1:
        judged.cost_per_1000 = 1000 * costs.total / (scored * (variants - 1) / 2)
