"""A calibration's settings and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.analysis.agreement import Agreement
from fairtrial.analysis.evidence import Interval, Rate
from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class CalibrationSettings:
    """The flags of `fairtrial calibrate`. `words` is `--map`."""

    metric: str | None = None
    labels: str | None = None
    words: Mapping[str, float] = field(default_factory=dict)
    judges: Sequence[str] = ()
    samples: int | None = None
    fields: Sequence[str] = ()
    rescore: str | None = None
    limit: int | None = None
    max_cost: float | None = None
    dry_run: bool = False
    resume: bool = False
    verdict: str | None = None
    swapped: str | None = None
    answers: tuple[str, str] | None = None


class SettingsError(InputError):
    """The settings do not go together, or do not suit the sources."""


class Material(Frozen):
    """What the judge saw of one record. A part that it was not shown is empty."""

    input: str | None = None
    setup_context: str | None = None
    contexts: tuple[str, ...] = ()
    reference: str | None = None
    transcript: str | None = None
    answer: str | None = None
    """Of a pair, A."""
    other_answer: str | None = None
    """Of a pair, B."""


class PositionBias(Frozen):
    """Over the pairs that could be read in both orders."""

    right_in_both: Rate | None
    same_in_both: Rate | None
    always_first: int
    """Pairs in which the judge picked whichever answer it was shown first."""
    always_second: int
    first_place_wins: Interval | None
    """The share of verdicts won by the answer shown first. 0.5 is fair."""
    unreadable: int


class LengthBias(Frozen):
    """How often the longer answer wins, over the pairs whose lengths differ."""

    pairs: int
    judge: float
    labels: float
    difference: Interval | None


class Disagreement(Material):
    id: str
    label: float
    verdict: float
    reason: str | None


class CommonestError(Frozen):
    message: str
    count: int


class Calibration(Frozen):
    judge: str
    metric: str | None
    run: str | None
    pairs: bool
    records: int
    """Those with a label that the judge was asked about."""
    errors: int
    """Records on which the judge gave no readable verdict. They are left out of `agreement`."""
    commonest_error: CommonestError | None
    unlabelled: int
    not_judged: int
    """Labelled, but the trial failed or the metric did not apply."""
    agreement: Agreement
    """Of a pair's verdicts, that with A shown first."""
    agreed_of_all: Rate | None
    """With each error counted as a disagreement."""
    swapped: Agreement | None = None
    swapped_of_all: Rate | None = None
    position_bias: PositionBias | None = None
    length_bias: LengthBias | None
    self_consistency: Rate | None
    """The share of records whose samples all gave the same value."""
    cost_per_1000: float | None
    """In dollars, for a thousand records."""
    disagreements: tuple[Disagreement, ...]
    notices: tuple[str, ...]


class Standing(Frozen):
    rank: int
    judge: str
    run: str | None
    agreed: Rate | None
    """Over all records, so that errors cannot help; for pairs, right in both orders."""
    rank_correlation: Interval | None
    cost_per_1000: float | None
    p_holm: float | None
    """Of the paired test that it agrees as often as the first."""


class CalibrationReport(Frozen):
    judges: tuple[Calibration, ...]
    rankings: tuple[tuple[Standing, ...], ...]
    """One for each set of records that several judges share, best first."""

    @property
    def unmeasured(self) -> list[str]:
        """The judges that gave no verdict to compare with a label."""
        return [each.judge for each in self.judges if not each.agreement.compared]


class Calibrated(NamedTuple):
    report: CalibrationReport
    complete: bool
    """Whether every run that was started finished without errors."""
