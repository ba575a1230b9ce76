"""Draw a classifier's figures and its confusion matrix as blocks."""

from collections.abc import Iterator, Mapping

from fairtrial.core.numbers import count_of, figure
from fairtrial.features.classification.model import Classification, Classifier
from fairtrial.render.blocks import Block, Line, Section, Table, estimate_text, one_line

_MOST_CLASSES = 30
_MOST_COLUMNS = 8
_MOST_CONFUSIONS = 10
_MOST_NAMED = 5
_NO_CLASS = "(no class)"


def classification_sections(metrics: Mapping[str, Classification]) -> Iterator[Section]:
    """Yield each shown variant's figures by class, and then its confusion matrix."""
    for metric, result in metrics.items():
        for variant in result.shown:
            own = result.variants[variant]
            if own.macro_f1 is None:
                continue
            label = f"{metric} of {variant}:" if len(result.variants) > 1 else f"{metric}:"
            figures = (
                f"accuracy {estimate_text(own.accuracy)} · macro F1 {estimate_text(own.macro_f1)}"
            )
            yield [Line(figures, "strong", one_line(label)), *_by_class(own)]
            yield [*_confusion(own), *_remarks(own)]


def _by_class(own: Classifier) -> Iterator[Block]:
    classes = list(own.classes.items())
    if len(classes) > _MOST_CLASSES:
        classes.sort(key=lambda item: 2 if item[1].f1 is None else item[1].f1)
    rows = [
        [
            one_line(name, 40),
            f"{each.cases:,}",
            estimate_text(each.precision),
            estimate_text(each.recall),
            figure(each.f1),
        ]
        for name, each in classes[:_MOST_CLASSES]
    ]
    yield Table(["class", "cases", "precision", "recall", "F1"], rows, numbers=("cases", "F1"))
    if len(classes) > len(rows):
        text = (
            f"These are the {len(rows)} weakest of {len(classes):,} classes. --json has them all."
        )
        yield Line(text, "quiet")


def _confusion(own: Classifier) -> Iterator[Block]:
    """Yield the matrix or, where that would be too wide to read, its largest errors."""
    counts = {
        name: row | ({_NO_CLASS: own.no_class[name]} if name in own.no_class else {})
        for name, row in own.confusion.items()
    }
    columns = [*own.classes, *([_NO_CLASS] if own.no_class else [])]
    if len(own.classes) <= _MOST_COLUMNS:
        header = [one_line(name, 24) for name in columns]
        rows = [
            [one_line(name, 40), *(f"{row.get(column, 0):,}" for column in columns)]
            for name, row in counts.items()
            if row
        ]
        yield Line("Confusion matrix, in trials", "strong")
        yield Table(["reference \\ answer", *header], rows, numbers=header)
        return
    cells = [(n, name, named) for name, row in counts.items() for named, n in row.items()]
    errors = sorted((cell for cell in cells if cell[1] != cell[2]), key=lambda cell: -cell[0])
    rows = [[one_line(name, 40), one_line(named, 40), f"{n:,}"] for n, name, named in errors]
    if rows:
        yield Line("The commonest confusions; --json has the whole matrix", "strong")
        yield Table(["reference", "answer", "trials"], rows[:_MOST_CONFUSIONS], numbers=("trials",))


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(one_line(name, 40) for name in names[:_MOST_NAMED]) + more


def _remarks(own: Classifier) -> Iterator[Line]:
    missed = [name for name, each in own.classes.items() if each.recall and not each.recall.value]
    if missed:
        yield Line(_listed(missed), "warning", "Never found:")
    if absent := [name for name, each in own.classes.items() if not each.cases]:
        yield Line(f"{_listed(absent)}, with no scored case", "warning", "Not in macro F1:")
    if count := sum(own.no_class.values()):
        text = f"{count_of(count, 'trial')} named no class or gave no answer, which counts as wrong"
        strays = ", ".join(f'"{one_line(said, 40)}" ({n:,})' for said, n in own.strays.items())
        yield Line(f"{text}: {strays}" if strays else text, "warning", "No class:")
    if own.unknown:
        yield Line(f"{count_of(own.unknown, 'trial')} with no score", "warning", "Left out:")
