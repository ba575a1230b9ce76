"""Build the suite that runs an eval of OpenAI Evals."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fairtrial.clients.settings import JudgeSettings
from fairtrial.core.case import Case, MetricListing, Trial
from fairtrial.core.errors import InputError, did_you_mean, errors_at
from fairtrial.features.openai_evals import samples
from fairtrial.features.openai_evals.model import is_registry
from fairtrial.features.openai_evals.registry import Eval, config_eval, registry_eval
from fairtrial.formats.cells import as_data
from fairtrial.formats.row import Row
from fairtrial.formats.yaml import Document, as_numbers
from fairtrial.metrics import evals
from fairtrial.metrics.evals.basic import parsed_ideal
from fairtrial.metrics.evals.spec import GraderSpec
from fairtrial.store.record import RunRecord
from fairtrial.suite.load import make_suite
from fairtrial.suite.model import Suite
from fairtrial.targets.results import stored_trace

# Stands in for the model until `--model` names one. No provider will take it as a name.
UNNAMED = "unnamed: add --model"


class EvalSuite(Suite):
    """An eval, which may leave its model and its grader to `--model`."""

    def with_models(
        self, models: Sequence[str], rescoring: RunRecord | None
    ) -> tuple[Suite, tuple[str, ...]]:
        """Give the eval its models.

        An eval that leaves its grader open gets the last model, or the judge of the run to rescore.
        Where only stored completions are graded, no model is a target.
        """
        needs_grader = isinstance(self.judge, JudgeSettings) and self.judge.model == UNNAMED
        if rescoring and not needs_grader:
            return self, ()
        if rescoring and rescoring.judge:
            models = (rescoring.judge,)
        if not models and (needs_grader or getattr(self.target, "model", None) == UNNAMED):
            raise InputError(
                "an eval names no model. Add --model, as in `--model openai/gpt-6.1-sol`.",
                str(self.path),
            )
        if models and isinstance(self.cases, samples.SampleStream) and self.variants:
            # A config's variants are named after their models, so others cannot take their names.
            first = next(iter(self.variants.values()))
            return self.model_copy(update={"target": first, "variants": {}}), tuple(models)
        if not needs_grader:
            return self, tuple(models)
        graded = self.model_copy(update={"judge": JudgeSettings(model=models[-1])})
        return graded, () if self.traces is not None else tuple(models)


def load_eval(file: Path, document: Document | None, name: str | None) -> Suite | None:
    """Return the suite of a registry's eval, of a config, or of samples with stored responses."""
    if document is None:
        if not samples.holds_responses(file):
            return None
        given = Eval(file.stem, MATCH, {"samples_jsonl": file.name}, str(file), file.parent)
    elif is_registry(document.value):
        given = registry_eval(document, file, name)
    elif name is None:
        given = config_eval(document, file)
    else:
        return None
    with errors_at(given.place):
        suite = make_suite(suite_keys(given), kind=EvalSuite)
    suite._path = file
    return suite


class EvalClass(NamedTuple):
    metric: Callable[..., Any]
    params: dict[str, Any]
    """What it sends beside the messages."""
    args: tuple[str, ...] = ()


MATCH = "evals.elsuite.basic.match:Match"
CLASSIFY = "evals.elsuite.modelgraded.classify:ModelBasedClassify"
CLASSES = {
    # It takes a `max_tokens`, and never sends it.
    MATCH: EvalClass(
        evals.match, {"temperature": 0.0}, ("max_tokens", "num_few_shot", "few_shot_jsonl")
    ),
    "evals.elsuite.basic.includes:Includes": EvalClass(evals.includes, {}, ("ignore_case",)),
    "evals.elsuite.basic.fuzzy_match:FuzzyMatch": EvalClass(
        evals.fuzzy_match, {"temperature": 0.0, "max_tokens": 100}, ("max_tokens",)
    ),
    "evals.elsuite.basic.json_match:JsonMatch": EvalClass(
        evals.json_match, {"temperature": 0.0, "max_tokens": 512}, ("max_tokens",)
    ),
    "evals.elsuite.basic.json_validator:JsonValidator": EvalClass(
        evals.json_validator, {"temperature": 0.0}
    ),
    CLASSIFY: EvalClass(
        evals.classify,
        {"temperature": 0, "max_tokens": 1024},
        (
            *("modelgraded_spec", "modelgraded_spec_args", "eval_type", "match_fn"),
            *("metaeval", "multicomp_n", "sample_kwargs", "eval_kwargs"),
        ),
    ),
}
_SPEC_KEYS = ("prompt", "choice_strings", "choice_scores", "input_outputs", "eval_type")


def suite_keys(given: Eval) -> dict[str, Any]:
    """Return the keys of the eval's suite."""
    kind = _class_of(given)
    spec = _grader(given) if given.cls == CLASSIFY else None
    rows = _Samples(given, spec)
    keys = {
        "name": given.name,
        "description": given.description,
        "metrics": _graded_metrics(given, spec) if spec else _basic_metrics(given, rows.survey),
        "judge": given.judge,
    }
    if given.judge is None and (spec or (given.models and rows.survey.has_objects)):
        keys["judge"] = given.models[-1] if given.models else UNNAMED

    if rows.holds_completions or (rows.survey.responders and not given.models):
        return keys | {"traces": samples.SampleStream(rows.trials)}
    settings = _target_settings(given, kind)
    keys["cases"] = samples.SampleStream(rows.cases)
    if not given.models:
        return keys | {"target": {"model": UNNAMED, **settings}}
    return keys | {"variants": {name: {"model": name, **settings} for name in given.models}}


def _target_settings(given: Eval, kind: EvalClass) -> dict[str, Any]:
    """Return the `params` that the eval sends, and which of them a reasoning model is spared.

    The classes and the registries were written for models that did not reason. The arguments of a
    JSON config are the user's own, and stand.
    """
    stated = _params(given, "sample_kwargs")
    if "max_tokens" in kind.params and "max_tokens" in given.args:
        stated["max_tokens"] = given.args["max_tokens"]
    params = kind.params | stated
    optional = [name for name in params if given.registry or name not in stated]
    return {"params": params, "optional_params": optional}


def _class_of(given: Eval) -> EvalClass:
    if given.cls not in CLASSES:
        known = ", ".join(name.rpartition(":")[2] for name in CLASSES)
        raise InputError(
            f'the class "{given.cls}" is not supported. These of evals.elsuite are: {known}. '
            "For any other, write a suite with a metric of your own.",
            given.place,
        )
    kind = CLASSES[given.cls]
    known_args = ("samples_jsonl", *kind.args)
    for name in given.args.keys() - known_args:
        hint = did_you_mean(name, known_args) or f" It takes {', '.join(known_args)}."
        raise InputError(f'{given.cls} has no argument "{name}".{hint}', given.place)
    for name in ("max_tokens", "num_few_shot"):
        if type(count := given.args.get(name, 0)) is not int or count < 0:
            raise InputError(f'"{name}" must be a whole number, and it is "{count}".', given.place)
    return kind


def _params(given: Eval, name: str) -> dict[str, Any]:
    params = as_numbers(given.args.get(name) or {})
    if not isinstance(params, dict) or params.keys() & {"n_samples"}:
        raise InputError(
            f'"{name}" takes max_tokens, temperature and completion_kwargs. Remove the rest.',
            given.place,
        )
    more = params.pop("completion_kwargs", None) or {}
    return {**params, **more}


def _grader(given: Eval) -> GraderSpec:
    args = given.args
    if args.get("multicomp_n", 1) != 1:
        raise InputError(
            "multicomp_n is not supported: a trial has one answer. To weigh models against each "
            "other, run them as variants and use `fairtrial compare`.",
            given.place,
        )
    written, place = given.grader_spec()
    keys = {key: written.get(key) for key in _SPEC_KEYS} | {
        "instructions": args.get("eval_type"),
        "match_fn": args.get("match_fn"),
        "args": as_numbers(args.get("modelgraded_spec_args")),
        "params": CLASSES[CLASSIFY].params | _params(given, "eval_kwargs"),
    }
    try:
        return GraderSpec.model_validate({k: v for k, v in keys.items() if v is not None})
    except ValidationError as failure:
        error = failure.errors()[0]
    key = "".join(f"{step}: " for step in error["loc"][:1]).replace("instructions", "eval_type")
    problem = error["msg"].removeprefix("Value error, ")
    raise InputError(f"the grader at {place} cannot be used: {key}{problem}.", given.place)


def _basic_metrics(given: Eval, survey: samples.Survey) -> list[MetricListing]:
    function = CLASSES[given.cls].metric
    if survey.only_objects and function is not evals.json_validator:
        return [{"fields": {"as": "accuracy"}}]
    options = {name: value for name, value in given.args.items() if name == "ignore_case"}
    listings: list[MetricListing] = [{function: {"as": "accuracy", **options}}]
    if function is evals.fuzzy_match:
        listings.append({evals.f1_score: {"as": "f1_score"}})
    return listings


def _graded_metrics(given: Eval, spec: GraderSpec) -> list[MetricListing]:
    listings: list[MetricListing]
    if not spec.scores:
        listings = [
            {evals.choice: {"as": f"choice.{choice}", "spec": spec, "of": choice}}
            for choice in spec.choice_strings
        ]
    elif all(0 <= score <= 1 for score in spec.scores.values()):
        listings = [{evals.classify: {"as": "accuracy", "spec": spec}}]
    else:
        listings = [{evals.rating: {"as": "score", "spec": spec}}]
    if as_numbers(given.args.get("metaeval")):
        listings.append({evals.choice: {"as": "metascore", "spec": spec}})
    return listings


class _Samples:
    """An eval's rows, each checked against what its class needs."""

    def __init__(self, given: Eval, spec: GraderSpec | None) -> None:
        self._given, self._spec = given, spec
        self._metric = CLASSES[given.cls].metric
        self._path = given.data_file("samples_jsonl")
        # A registry's eval is there to call a model, and a grader's prompt may read any field.
        # To them, text such as `expected_response` is only a field.
        scores_stored = given.registry is None and not given.models and spec is None
        self.survey = samples.survey(self._path, plain_responses=scores_stored)
        count = given.args.get("num_few_shot", 0)
        self._shots = (
            samples.few_shot_messages(given.data_file("few_shot_jsonl"), count) if count else []
        )
        pairs = list(spec.input_outputs.items()) if spec else []
        unanswered = [pair for pair in pairs if pair[1] not in self.survey.in_every_row]
        if len(unanswered) > 1:
            raise InputError(
                f"the grader compares {len(unanswered)} new completions, and a trial has one. "
                f'Store "{unanswered[1][1]}" in every sample.',
                given.place,
            )
        self.holds_completions = bool(pairs) and not unanswered
        self._input, self._output = (unanswered or pairs or [("input", "")])[0]

    def cases(self) -> Iterator[Case]:
        def live(row: Row) -> Case:
            if self._spec and self._output in row.data:
                raise InputError(
                    f'only some samples hold their "{self._output}". Store it in all, or in none.'
                )
            return self._case(row, samples.as_sent(samples.required(row, self._input), self._shots))

        return samples.read_samples(self._path, live)

    def trials(self) -> Iterator[Trial]:
        return chain.from_iterable(samples.read_samples(self._path, self._stored))

    def _stored(self, row: Row) -> list[Trial]:
        case = self._case(row, samples.required(row, self._input))
        if not case.id:
            case = case.model_copy(update={"id": case.fingerprint()[:12]})
        if self.holds_completions:
            answer = as_data(row.data[self._output])
            return [Trial(case=case, trace=stored_trace(case, {"answer": answer}))]
        responses, names = samples.responses_in(row.data), self.survey.responders
        if lacking := [f"{name}_response" for name in names if name not in responses]:
            found = "null for" if lacking[0] in row.data else "no"
            raise InputError(
                f'this sample has {found} "{lacking[0]}", and others have one. Add it, or remove '
                "the sample, so that every model is scored on the same cases."
            )
        return [self._response(case, name, responses[name]) for name in names]

    def _response(self, case: Case, name: str, response: Any) -> Trial:
        answer, measures = samples.split_response(response, case.reference)
        is_matched = self._metric is evals.match and not isinstance(case.reference, dict)
        if is_matched and isinstance(response, list):
            raise InputError(
                f'the ideal is text, and "{name}_response" is a list. Give one answer.'
            )
        if is_matched and not isinstance(answer, str):
            raise InputError(
                f'the ideal is text, and nothing says which field of "{name}_response" is the '
                'answer. Name that field "answer".'
            )
        trace = stored_trace(case, {"answer": answer, **measures})
        if type(seconds := measures.get("response_time")) in (int, float):
            trace = trace.model_copy(update={"duration_ms": 1000 * float(seconds or 0)})
        return Trial(case=case, variant=name, trace=trace)

    def _case(self, row: Row, asked: Any) -> Case:
        case = samples.sample_case(row, asked, self._path.parent, self.survey)
        if self._spec:
            self._spec.check_fills({*row.data, self._output})
            if self._given.args.get("metaeval") is True:
                samples.required(row, "choice")
            # The grader reads the row's own values, whatever a case makes of keys of those names.
            wanted = self._spec.variables() - {self._input, self._output}
            own = {key: as_data(value) for key, value in row.data.items() if key in wanted}
            return case.model_copy(update={"fields": case.fields | {"sample": own}})
        if self._metric is not evals.json_validator:
            samples.required(row, "ideal")
        if self._metric is evals.json_match and not isinstance(case.reference, dict):
            for ideal in case.reference if isinstance(case.reference, list) else [case.reference]:
                if isinstance(ideal, str):
                    parsed_ideal(ideal)
        return case
