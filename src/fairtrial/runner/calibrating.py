"""Shape a suite so that running it measures a judge."""

from fairtrial.analysis.calibration.stored import label_in, no_labels_in, one_metric
from fairtrial.analysis.labels import Words, read_value
from fairtrial.clients.judges import JudgeSettings
from fairtrial.core.errors import InputError
from fairtrial.core.score import Scale
from fairtrial.formats.cases import CaseReader
from fairtrial.formats.trec import TrecFiles
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.lineup import Lineup
from fairtrial.suite.model import StoredAnswers, Suite


def for_one_metric(suite: Suite, name: str | None) -> tuple[Suite, BoundMetric]:
    """The suite with only that metric and no gates, under a name that keeps its runs apart."""
    lineup = Lineup(suite.folder)
    for index, listing in enumerate(suite.metrics):
        lineup.add(listing, suite.place("metrics", index))
    names = [metric.name for metric in lineup.for_all]
    judged = [metric.name for metric in lineup.for_all if metric.may_call_out]
    index = names.index(one_metric(names, name, judged or names))
    changes = {"name": f"{suite.title} (calibration)", "metrics": (suite.metrics[index],)}
    return suite.model_copy(update=changes | {"gates": ()}), lineup.for_all[index]


def with_judge(suite: Suite, model: str | None, samples: int | None) -> Suite:
    """The suite with another model as its judge, or another number of samples."""
    judge = suite.judge if isinstance(suite.judge, JudgeSettings) else None
    if model and (judge is None or model != judge.model):
        kept = {"samples", "prompts", "timeout"}
        provider, slash, _ = model.partition("/")
        # One provider's key must not go to another's address.
        if judge and slash and judge.model.startswith(f"{provider}/"):
            kept |= {"base_url", "api_key_env", "params", "max_retries", "requests_per_minute"}
        judge = JudgeSettings(model=model, **(judge.model_dump(include=kept) if judge else {}))
    if judge and samples:
        judge = judge.model_copy(update={"samples": samples})
    return suite.model_copy(update={"judge": judge or suite.judge})


def refuse_new_answers(suite: Suite) -> None:
    """Raise `InputError` if a target would give answers other than those that were labelled."""
    for name, variant in suite.named_variants.items():
        if not isinstance(variant, StoredAnswers):
            raise InputError(
                "a label is about one answer, and this suite's target will give new ones. Remove "
                "the target to judge the answers that were labelled, or run the suite, label its "
                "own with `fairtrial labels --sample`, and add --rescore RUN.",
                suite.place_of_variant(name),
            )


def check_column(suite: Suite, column: str, scale: Scale, words: Words) -> None:
    """Refuse, before the judge is paid, a column of labels that could not be used afterwards."""
    if suite.cases is None or isinstance(suite.cases, TrecFiles):
        return
    refuse_new_answers(suite)
    variants = suite.named_variants.values()
    answers = [variant.answers for variant in variants if isinstance(variant, StoredAnswers)]
    first, found = None, False
    for source in (*answers, suite.cases):
        for case in CaseReader(source, suite.folder, has_target=False):
            first = first or case
            if (given := label_in(case, column)) is not None:
                found = True
                try:
                    read_value(given, scale, words)
                except InputError as error:
                    raise error.at(case.place) from None
    if first and not found:
        raise no_labels_in(column, first)
