"""One trial, whole, for its page in the viewer and for an exported file."""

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
    """Those that need looking at come first."""
    transcript: Transcript

    @property
    def texts(self) -> dict[str, Any]:
        return texts_of(self.case, self.trace)


def inspect(run: StoredRun, facts: TrialFacts, **layout: Any) -> Inspected:
    """`layout` is the transcript's."""
    trace, scores = trace_of(run, facts), run.scores(facts.slot)

    def urgency(metric: str) -> tuple[bool, ...]:
        score, scale = scores[metric], run.record.metrics[metric].scale
        passes = scale.passes(score) and score.status != "error"
        return bool(passes), not faults_in(score, scale), score.status == "not_applicable"

    scores = {metric: scores[metric] for metric in sorted(scores, key=urgency)}
    transcript = Transcript(run, facts.trace or 0, trace, scores, **layout)
    return Inspected(facts, light_case(run, facts.position), trace, scores, transcript)


def texts_of(case: Case, trace: Trace) -> dict[str, Any]:
    """By name, what was asked, answered and expected, and then what else a metric reads."""
    main = {"input": question_of(case, trace), "answer": trace.answer, "reference": case.reference}
    others = case.fields | trace.output | {"metadata": case.metadata or None}
    texts = main | {name: value for name, value in others.items() if name not in main}
    return {name: value for name, value in texts.items() if value is not None}
