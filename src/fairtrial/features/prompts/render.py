"""Render prompts' versions, scores and diffs as blocks."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from fairtrial.analysis.results import MetricSummary
from fairtrial.core.numbers import count_of, figure
from fairtrial.features.prompts.model import PromptHistory, PromptScores, PromptVersion
from fairtrial.render.blocks import Line, Section, Table, Tone, bounds_text, one_line

_TONE_OF_DIFF: dict[str, Tone] = {"+": "good", "-": "bad", "@": "quiet"}


def prompts_sections(histories: Sequence[PromptHistory], *, diffs: bool) -> Iterator[Section]:
    """Yield a table of each prompt's versions, and with `diffs` the changes to its text."""
    if not histories:
        yield [Line("No stored run has used a prompt. Give a model a `system` or a `prompt`.")]
        return
    for history in histories:
        title = f"{one_line(history.name)} · {count_of(len(history.versions), 'version')}"
        warnings = [Line(warning, "warning", "Warning:") for warning in history.warnings]
        yield [Line(title, "strong"), _table(history), *warnings]
        if diffs:
            yield from map(_change, history.versions)
    if any(len(history.versions) > 1 for history in histories):
        hint = "Runs may differ in more than the prompt. To test a difference: "
        lines = [Line(f"{hint}fairtrial compare RUN:VARIANT RUN:VARIANT", "quiet")]
        yield lines if diffs else [*lines, Line("For the diffs: fairtrial prompts NAME", "quiet")]


def _table(history: PromptHistory) -> Table:
    header = ["hash", "version", "suite", "model", "run", "cases"]
    header += ["metric", "value", "95% interval", "scored"]
    rows = []
    for version in history.versions:
        for scores in version.scores:
            lead = [version.hash[:8], one_line(", ".join(version.labels), 30) or "–", *_run(scores)]
            figures = [[name, *_figures(metric)] for name, metric in scores.metrics.items()]
            for row in figures or [["–"] * 4]:
                rows.append([*lead, *row])
                lead = [""] * len(lead)
    return Table(header, rows, numbers=("value", "scored"))


def _run(scores: PromptScores) -> list[str]:
    cases = f"{scores.cases:,}" + (" chosen" if scores.filtered else "")
    cases += "" if scores.state == "finished" else f", {scores.state}"
    names = (scores.suite, scores.model or "–", f"{scores.run}:{scores.variant}")
    return [*(one_line(name, 60) for name in names), cases]


def _figures(metric: MetricSummary) -> list[str]:
    trials = metric.scored + metric.not_applicable + metric.errors + metric.pending + metric.missing
    scored = f"{metric.scored:,}" + (f" of {trials:,}" if trials > metric.scored else "")
    return [figure(metric.value), bounds_text(metric, approximate=metric.approximate), scored]


def _change(version: PromptVersion) -> Section:
    first = f"{datetime.fromisoformat(version.first_run).astimezone():%Y-%m-%d %H:%M}"
    facts = [version.hash[:8], *(f"version {label}" for label in version.labels)]
    facts.append(f"{count_of(version.runs, 'run')} since {first}")
    title = Line(" · ".join(facts), "strong")
    if version.diff is None:
        return [title, *(Line(f" {line}") for line in version.text.split("\n"))]
    return [title, *diff_lines(version.diff)]


def diff_lines(diff: str) -> list[Line]:
    if not diff:
        return [Line("The text is the same, and the params differ.", "quiet")]
    return [Line(line, _TONE_OF_DIFF.get(line[:1], "plain")) for line in diff.split("\n")]
