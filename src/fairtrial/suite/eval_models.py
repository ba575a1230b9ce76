"""Fill in the models that an eval of OpenAI Evals leaves to the command line."""

from collections.abc import Sequence

from fairtrial.clients.judges import JudgeSettings
from fairtrial.core.errors import InputError
from fairtrial.formats.evals_samples import SampleStream
from fairtrial.store.record import RunRecord
from fairtrial.suite.model import Suite

# Stands in for the model until then. No provider will take it as a name.
UNNAMED = "unnamed: add --model"


def with_models(
    suite: Suite, models: Sequence[str], rescoring: RunRecord | None = None
) -> tuple[Suite, tuple[str, ...]]:
    """The suite as `--model` completes it, and the models that are to replace its targets'.

    An eval that leaves its grader open gets the last model, or the judge of the run to rescore.
    Where only stored completions are graded, no model is a target. Any other suite is unchanged.
    """
    needs_grader = isinstance(suite.judge, JudgeSettings) and suite.judge.model == UNNAMED
    if rescoring and not needs_grader:
        return suite, ()
    if rescoring and rescoring.judge:
        models = (rescoring.judge,)
    if not models and (needs_grader or getattr(suite.target, "model", None) == UNNAMED):
        raise InputError(
            "an eval names no model. Add --model, as in `--model openai/gpt-6.1-sol`.",
            str(suite.path),
        )
    if models and isinstance(suite.cases, SampleStream) and suite.variants:
        # A config's variants are named after their models, so others cannot take their names.
        first = next(iter(suite.variants.values()))
        return suite.model_copy(update={"target": first, "variants": {}}), tuple(models)
    if not needs_grader:
        return suite, tuple(models)
    graded = suite.model_copy(update={"judge": JudgeSettings(model=models[-1])})
    return graded, () if suite.traces is not None else tuple(models)
