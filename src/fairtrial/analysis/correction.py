"""Correct a judge's figure with labels on a random sample of the run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairtrial.analysis.agreement import Interval, interval_of
from fairtrial.analysis.figures import count_of
from fairtrial.core.frozen import Frozen
from fairtrial.core.score import Scale
from fairtrial.stats.correction import corrected_mean
from fairtrial.stats.means import clip
from fairtrial.store.database import snapshot
from fairtrial.store.labels import drawn_traces, labels_of, values_by_trace
from fairtrial.store.queues import Candidate, candidates, random_order
from fairtrial.store.run import StoredRun
from fairtrial.store.settling import settled_slots
from fairtrial.store.tallies import tally_cases

# The fewest with which the interval's coverage has been measured.
FEWEST_LABELS = 10


class Correction(Frozen):
    """One variant's figure for one metric, as its judge and as people would have it."""

    metric: str
    variant: str
    raw: float
    """The mean of the metric's own scores."""
    corrected: Interval | None
    """What the mean label would be if every trial that the metric scored had one."""
    labels: int
    """How many of those trials have a label."""
    random_labels: int
    refused: str | None
    """Why there is no corrected figure."""


class Sample(NamedTuple):
    """The unbroken start of a random order, and how many labels lie beyond its first gap."""

    trials: list[Candidate]
    stranded: int


def corrected_estimates(run: StoredRun) -> tuple[Correction, ...]:
    """A row for each variant of each metric that has both labels and scores of its own."""
    corrections = []
    with snapshot(run.db):
        labels = labels_of(run)
        for metric in run.record.metrics:
            values = values_by_trace(label for label in labels if label.metric == metric)
            for variant in run.record.variants if values else ():
                if correction := _correct(run, metric, variant, values):
                    corrections.append(correction)
    return tuple(corrections)


def random_sample(
    trials: list[Candidate], drawn: Mapping[int, set[int]], wanted: set[Candidate] | None = None
) -> Sample:
    """The longest sample that any seed gives, of the `wanted` trials or of all.

    A labeller who skips what is hard leaves an easy sample, so nothing after a gap counts.
    """
    samples = [Sample([], 0)]
    for seed, traces in drawn.items():
        order = [t for t in random_order(trials, seed) if wanted is None or t in wanted]
        gaps = (at for at, trial in enumerate(order) if trial.ok and trial.trace not in traces)
        end = next(gaps, len(order))
        stranded = sum(trial.trace in traces for trial in order[end:])
        samples.append(Sample(order[:end], stranded))
    return max(samples, key=lambda sample: (len(sample.trials), sample.stranded))


def _correct(
    run: StoredRun, metric: str, variant: str, values: Mapping[int, list[float]]
) -> Correction | None:
    scale = run.record.metrics[metric].scale
    trials, settled = candidates(run, metric, variant), settled_slots(run, metric)
    judged = [trial for trial in trials if trial.value is not None and trial.slot not in settled]
    if not any(trial.ok for trial in judged):
        return None
    labelled = sum(trial.ok and trial.trace in values for trial in judged)
    if labelled == sum(trial.ok for trial in judged):
        sample = Sample(judged, 0)  # Nobody chose among them.
    else:
        sample = random_sample(trials, drawn_traces(run, metric), set(judged))

    # A trial that failed has its worst value by rule, which is then its label too.
    labels = {t: statistics.median(values[t.trace]) if t.ok else _score(t) for t in sample.trials}
    refused = _refusal(run, metric, sample, labelled)
    if not refused and not all(map(scale.holds, labels.values())):
        refused = f"some labels are outside its range, {scale.range_text}. Label them again"
    return Correction(
        metric=metric,
        variant=variant,
        raw=_pooled(run, metric, variant) if scale.per_event else _mean(judged),
        corrected=None if refused else estimate_from(judged, labels, scale),
        labels=labelled,
        random_labels=sum(trial.ok for trial in sample.trials),
        refused=refused,
    )


def _refusal(run: StoredRun, metric: str, sample: Sample, labelled: int) -> str | None:
    scale = run.record.metrics[metric].scale
    if scale.per_event:
        return "it counts events, and a label speaks of a whole trial"
    if scale.low is None or scale.high is None:
        return "its range has an open end"
    units = len({trial.unit for trial in sample.trials if trial.ok})
    if units >= FEWEST_LABELS:
        return None
    if sample.stranded:
        return (
            f"an item of the random sample was skipped, which can bias the "
            f"{count_of(sample.stranded, 'label')} after it. Label the items that were left out"
        )
    draw = f"Draw a sample with `fairtrial labels {run.id} --sample 50`"
    if labelled and not units:
        return f"the labels were not drawn at random, so they cannot speak for the rest. {draw}"
    return (
        f"too few labels: it takes random ones on {FEWEST_LABELS} cases or groups, "
        f"and there are {units}. {draw}"
    )


def estimate_from(
    judged: list[Candidate], labels: Mapping[Candidate, float], scale: Scale
) -> Interval | None:
    """Prediction-powered inference over cases or groups, each with its mean label and score."""
    assert scale.low is not None and scale.high is not None
    units = defaultdict(list)
    for trial in judged:
        units[trial.unit].append(trial)
    sizes = {unit: len({trial.slot.position for trial in own}) for unit, own in units.items()}
    raw, usual_size = _mean(judged), statistics.fmean(sizes.values())

    def weighed(value: float, size: float) -> float:
        """Groups are drawn alike, and a large one counts for more in the run's mean."""
        return value if size == usual_size else raw + (value - raw) * size / usual_size

    given, scored, others = [], [], []
    for unit, own in units.items():
        if drawn := [trial for trial in own if trial in labels]:
            given.append(weighed(_mean(drawn, labels), sizes[unit]))
            scored.append(weighed(_mean(drawn), sizes[unit]))
        else:
            others.append(weighed(_mean(own), sizes[unit]))
    low, high = (weighed(end, max(sizes.values())) for end in (scale.low, scale.high))
    estimate = interval_of(corrected_mean(given, scored, others, low, high))
    if estimate is None:
        return None
    within = {name: clip(end, scale.low, scale.high) for name, end in estimate if end is not None}
    return estimate.model_copy(update=within)


def _mean(trials: list[Candidate], labels: Mapping[Candidate, float] | None = None) -> float:
    """Of their scores or else these labels, with each case's repeats averaged first."""
    repeats = Counter(trial.slot.position for trial in trials)
    values: Iterable[float] = (labels[trial] if labels else _score(trial) for trial in trials)
    return statistics.fmean(values, [1 / repeats[trial.slot.position] for trial in trials])


def _score(trial: Candidate) -> float:
    assert trial.value is not None
    return trial.value


def _pooled(run: StoredRun, metric: str, variant: str) -> float:
    cases = list(tally_cases(run, variant, metric))
    return sum(case.numerator for case in cases) / sum(case.denominator for case in cases)
