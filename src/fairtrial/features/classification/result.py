"""Work out each variant's accuracy, macro F1, figures by class and confusion matrix."""

from collections import Counter, defaultdict

from fairtrial.analysis.evidence import Evidence, Interval
from fairtrial.analysis.report import sides_of, summary_of
from fairtrial.analysis.sides import Side
from fairtrial.core.classes import MACRO_F1, class_key
from fairtrial.core.score import Scale
from fairtrial.features.classification.answers import Answers
from fairtrial.features.classification.figures import MacroEvidence
from fairtrial.features.classification.model import Classification, Classifier, ClassScores
from fairtrial.features.matrix.model import is_matrix
from fairtrial.stats.classes import Confusion
from fairtrial.stats.means import ByUnit, Estimate, estimate_mean
from fairtrial.store.classes import wrong_answers
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import CaseTally

_STRAYS_KEPT = 5


def classification_of(run: StoredRun) -> dict[str, Classification]:
    """Return the figures of each metric of the run that is `classification`."""
    sides, found = sides_of(run), {}
    for metric, record in run.record.metrics.items():
        if record.classes is None:
            continue
        variants = {name: _classifier(run, side, metric) for name, side in sides.items()}
        shown = [name for name in variants if not run.record.variants[name].base_of]
        if is_matrix(run):
            scores = {name: variants[name].macro_f1 for name in shown}
            values = {name: own.value if own else -1 for name, own in scores.items()}
            shown = [max(values, key=values.__getitem__)]
        found[metric] = Classification(variants=variants, shown=tuple(shown))
    return found


def _classifier(run: StoredRun, side: Side, metric: str) -> Classifier:
    cases = list(side.cases(f"{metric}.{MACRO_F1}"))
    names = {class_key(name): name for name in side.metrics[metric].classes or ()}
    confusion = Confusion()
    by_class: dict[str, list[CaseTally]] = defaultdict(list)
    by_answer: dict[str | None, ByUnit] = defaultdict(ByUnit)
    trials: dict[str, Counter[str | None]] = defaultdict(Counter)
    for case in cases:
        answers = Answers.of(case)
        names.setdefault(answers.expected, answers.expected)
        by_class[answers.expected].append(case)
        confusion.add(cells := answers.cells())
        trials[answers.expected].update({key: round(n) for key, n in answers.named.items()})
        for expected, named, weight in cells:
            by_answer[named].add(case.group, weight * (named == expected), weight)

    def interval(estimate: Estimate | None) -> Interval | None:
        if estimate is None:
            return None
        # These intervals do not hold at a stop that the results chose.
        low, high = (None, None) if side.alpha else (estimate.low, estimate.high)
        return Interval(value=estimate.value, low=low, high=high)

    is_repeated = any(case.scored > 1 for case in cases)
    classes = {
        name: ClassScores(
            cases=sum(bool(case.scored) for case in by_class[key]),
            precision=interval(estimate_mean(by_answer[key].close(), 0, 1, binary=not is_repeated)),
            recall=interval(Evidence(by_class[key], Scale()).estimate()),
            f1=confusion.f1(key) if key in confusion.cases else None,
        )
        for key, name in names.items()
    }
    own, macro = summary_of(side, metric), MacroEvidence(cases, Scale())
    read = {case.position for case in cases}
    strays = Counter(
        answer
        for position, answer in wrong_answers(run, side.variant, metric)
        if position in read and class_key(answer) not in names
    )
    return Classifier(
        accuracy=None
        if own.value is None
        else Interval(value=own.value, low=own.low, high=own.high),
        macro_f1=interval(macro.estimate()),
        classes=classes,
        confusion={
            name: {names.get(named, named): n for named, n in trials[key].items() if named}
            for key, name in names.items()
        },
        no_class={name: trials[key][None] for key, name in names.items() if trials[key][None]},
        strays=dict(strays.most_common(_STRAYS_KEPT)),
        unknown=0 if side.alpha else macro.counts.unknown,
    )
