"""The results of `explain`: categories of failure, and answers to a question."""

from typing import Any, Literal

from fairtrial.analysis.agreement import Agreement
from fairtrial.core import hooks
from fairtrial.core.base import Frozen
from fairtrial.features.explain.model import CategoryComparison
from fairtrial.runner.asking import Spent
from fairtrial.store.rows import Slot

OTHER = "other"
"""The category of a failure that fits no other."""


class _Result(Frozen):
    def to_dict(self) -> dict[str, Any]:
        """Return the result as the data that `--json` prints."""
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        return str(hooks.load("features.explain.render:result_text")(self))


class Definition(Frozen):
    """A kind of failure, as the categories file gives it."""

    name: str
    description: str = ""
    fix: str = ""
    """What to try, in a sentence."""


class Assignment(Frozen):
    """A case that a variant failed, with its category. One trial stands for all its repeats."""

    case: str
    position: int
    variant: str
    repeat: int
    category: str | None
    """`None` if the judge has not placed the failure."""
    fault: str | None = None
    """The first thing that went wrong, or else why the failure has no category."""
    step: str | None = None
    """The id of the step at which it went wrong."""
    failed_trials: int = 1
    trials: int = 1

    @property
    def slot(self) -> Slot:
        return Slot(self.position, self.variant, self.repeat)


class Example(Frozen):
    case: str
    variant: str
    input: str
    answer: str
    reference: str | None
    fault: str | None
    step: str | None


class Category(Definition):
    """A kind of failure, with its share of the assigned failures and a 95% interval."""

    count: int
    share: float | None
    low: float | None
    high: float | None
    cases: tuple[str, ...]
    by_variant: dict[str, int]
    examples: tuple[Example, ...]


class Disagreement(Frozen):
    case: str
    variant: str
    label: str
    assigned: str


class LabelCheck(Frozen):
    """How far the assignment agrees with people's labels."""

    agreement: Agreement
    """In `confusion`, a row is a label and a column is an assignment."""
    disagreements: tuple[Disagreement, ...]


class Explanation(_Result):
    """A run's failures by category, largest first. `print` shows the report."""

    run: str
    suite: str
    stamp: str
    """Changes if the run is resumed or a label fails a trial, which puts this out of date."""
    judge: str | None
    """`None` if code grouped the failures."""
    metric: str | None
    """The one metric whose failures were asked for."""
    rule: str
    """What makes a trial a failure."""
    variants: tuple[str, ...]
    cases: int
    """The cases with a known outcome, counted once for each variant."""
    undecided: int
    """The cases with none, as after an outage or a judge's error. They are no failures."""
    failures: int
    unassigned: int
    """The failures that the judge has not placed. No share counts them."""
    categories: tuple[Category, ...]
    assignments: tuple[Assignment, ...]
    comparisons: tuple[CategoryComparison, ...] = ()
    labels: LabelCheck | None = None
    categories_file: str | None = None
    drafted: bool = False
    """Whether this invocation wrote the file."""
    spent: Spent = Spent()
    stopped: str | None = None
    """Why the judge was not asked everything. The same call again goes on from there."""
    notices: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not (self.stopped or self.unassigned)

    def __repr__(self) -> str:
        counts = ", ".join(f"{each.name} {each.count}" for each in self.categories)
        return f"<Explanation of {self.run}: {counts or 'no failures'}>"


class Citation(Frozen):
    step: str
    text: str


class Answer(Frozen):
    """The judge's answer for one trace. `answer` is `None` if it gave no usable reply."""

    case: str
    variant: str
    repeat: int
    answer: Literal["yes", "no", "unclear"] | None
    reason: str
    steps: tuple[Citation, ...] = ()


class Tally(Frozen):
    """The answers in numbers. `share` is that of yes among yes and no, with a 95% interval."""

    yes: int
    no: int
    unclear: int
    errors: int
    share: float | None
    low: float | None
    high: float | None


class Answers(Tally, _Result):
    """One question's answer for each trace. `print` shows the report."""

    question: str
    source: str
    """The run's id, or the path of the logs."""
    judge: str
    traces: int
    by_variant: dict[str, Tally]
    answers: tuple[Answer, ...]
    spent: Spent
    stopped: str | None = None
    notices: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not (self.stopped or self.errors)

    def __repr__(self) -> str:
        return f"<Answers: yes {self.yes}, no {self.no}, of {self.traces}>"


class DryRun(_Result):
    """What an explanation would ask of the judge, apart from what is cached."""

    judge: str | None
    items: int
    """The failures to read, or the traces to question."""
    calls: int = 0
    """The most calls, before retries."""
    input_tokens: int = 0
    cost_usd: float | None = 0.0
    """A rough guess, as `input_tokens` is. It leaves out a model's hidden reasoning."""
