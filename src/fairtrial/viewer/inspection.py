"""Gather one whole trial, for the trial's page and for an exported file."""

from typing import Any, NamedTuple

from fairtrial.core.case import Case
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.store.queries import TrialFacts, light_case
from fairtrial.store.stored_run import StoredRun
from fairtrial.viewer.grid import question_of, trace_of
from fairtrial.viewer.transcript import Transcript, faults_in


class Inspected(NamedTuple):
    facts: TrialFacts
    case: Case
    trace: Trace
    scores: dict[str, Score]
    """Failures and errors come first."""
    transcript: Transcript
    texts: dict[str, Any]


def inspect(run: StoredRun, facts: TrialFacts, **layout: Any) -> Inspected:
    """Return a trial with its scores and transcript. `layout` is passed to `Transcript`."""
    trace, scores = trace_of(run, facts), run.scores(facts.slot)

    def urgency(metric: str) -> tuple[bool, ...]:
        score, scale = scores[metric], run.record.metrics[metric].scale
        passes = scale.passes(score) and score.status != "error"
        return bool(passes), not faults_in(score, scale), score.status == "not_applicable"

    scores = {metric: scores[metric] for metric in sorted(scores, key=urgency)}
    transcript = Transcript(run, facts.trace or 0, trace, scores, **layout)
    case = light_case(run, facts.position)
    return Inspected(facts, case, trace, scores, transcript, texts_of(case, trace))


def texts_of(case: Case, trace: Trace) -> dict[str, Any]:
    """Return the input, answer and reference by name, and then the other fields that are set."""
    main = {"input": question_of(case, trace), "answer": trace.answer, "reference": case.reference}
    others = case.fields | trace.output | {"metadata": case.metadata or None}
    texts = main | {name: value for name, value in others.items() if name not in main}
    return {name: value for name, value in texts.items() if value is not None}
