"""Give each insight its metric, or the reason why it has none."""

import re
from collections.abc import Mapping

from fairtrial.analysis.audit.metrics import AuditedMetric
from fairtrial.core.audit import AuditRules, Classification, Insight
from fairtrial.core.frozen import Frozen

# The narrowest subject comes first, since an insight about retries also speaks of errors.
_SUBJECTS = {
    "agent.single_tool_call": r"(parallel|simultaneous|multiple|several|one|single) tool.calls?"
    r"|one tool at a time|tools? in parallel",
    "agent.loops": r"loop(s|ing|ed)?|same (tool|call)s? (again|repeatedly)|repeated (tool )?calls",
    "agent.recovery": r"recover\w*|retr(y|ies|ied|ying)",
    "agent.give_up": r"(giv(e|es|ing)|gave) up|abandon\w*",
    "agent.over_exploration": r"over.?explor\w*|reads? too (much|many)",
    "agent.grounded_claims": r"(hallucinat|fabricat|invent(?!ory)|made.up|ungrounded)\w*"
    r"( \w+){0,3} (price|amount|fee|id|number|value)s?",
    "agent.tool_errors": r"tool(.call)? (error|failure)s?|(failed|failing) tool.calls?"
    r"|tool(.call)?s? (fail|error)\w*",
    "agent.clean_success": r"clean(ly)? (success|finish|complet)\w*",
}
_OF_TRUTH = r"(in)?correct(ly)?|wrong(ly)?|(in)?accura\w+|ground.truth|expected (answer|action)s?"
_HOW_TO_MAP = "Name a metric for it under `measures`, or have --propose and --judge draft one."


class MappedInsight(Frozen):
    """An insight's metric, or else a `reason`, with a `classification` if it is unmeasurable."""

    id: str
    title: str
    metric: str | None = None
    classification: Classification | None = None
    reason: str | None = None
    guessed: bool = False
    """The suite does not place it, so it was placed by its words."""
    attempted: bool = True
    """False if nothing placed it, so that it is not known whether it can be measured."""

    @property
    def warning(self) -> str | None:
        return None if self.attempted else f"insight {self.id} was not attempted. {self.reason}"


def map_insight(
    insight: Insight, rules: AuditRules, metrics: Mapping[str, AuditedMetric]
) -> MappedInsight:
    mapped = MappedInsight(id=insight.id, title=insight.title)
    if stated := rules.unmeasurable.get(insight.id):
        return mapped.model_copy(update=dict(stated))

    name = rules.measures.get(insight.id)
    if name is None:
        name = _by_words(insight.title, metrics) or _by_words(insight.text, metrics)
        mapped = mapped.model_copy(update={"guessed": True})
    if name is None and _says(f"{insight.title}\n{insight.text}", _OF_TRUTH):
        kind = "needs-ground-truth"
        reason = f"It turns on what was right, which a trace does not say. {_HOW_TO_MAP}"
    elif name is None:
        reason = f"Its words name no detector. {_HOW_TO_MAP}"
        return mapped.model_copy(update={"reason": reason, "guessed": False, "attempted": False})
    elif name in metrics and metrics[name].value is not None:
        return mapped.model_copy(update={"metric": name})
    else:
        why = metrics[name].why_not if name in metrics else None
        kind, reason = "insufficient-data", f"{name} found no events: {why or 'it scored nothing'}."
    return mapped.model_copy(update={"metric": name, "classification": kind, "reason": reason})


def _by_words(text: str, metrics: Mapping[str, AuditedMetric]) -> str | None:
    return next(
        (
            name
            for source, subject in _SUBJECTS.items()
            for name, metric in metrics.items()
            if metric.source == source and _says(text, subject)
        ),
        None,
    )


def _says(text: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", text.replace("_", " "), re.IGNORECASE))
