"""Find what a search works on: one prompt of one variant, for one metric. No call is made."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairtrial.clients.settings import JudgeSettings, ModelSettings
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.score import Scale
from fairtrial.formats.env_files import load_env_files
from fairtrial.formats.prompts import Prompt
from fairtrial.runner.checks import check_prices
from fairtrial.runner.options import RunOptions
from fairtrial.runner.plan import Plan
from fairtrial.runner.prepare import prepare
from fairtrial.runner.resume import what_is_asked
from fairtrial.runner.select import no_such_variant, variants_of
from fairtrial.suite.model import Suite
from fairtrial.suite.prompt_suite import ROLES, PromptSuite, model_variants
from fairtrial.targets.registry import open_target
from fairtrial.targets.settings import ModelTargetSettings

# That holds out six, and fewer than six wins can never reach p < 0.05.
FEWEST_UNITS = 15
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.4, 1000
# Every prompt that is kept is run on all of dev.
_DEV_SHARE, _MOST_DEV = 0.3, 100


class Split(NamedTuple):
    """The cases' ids."""

    train: list[str]
    dev: list[str]
    held_out: list[str]


def split_cases(unit_of: Mapping[str, str], seed: int) -> Split:
    """Split cases by their group in `unit_of`. The order of the cases makes no difference."""
    members = defaultdict(list)
    for case_id in sorted(unit_of):
        members[unit_of[case_id]].append(case_id)
    if len(members) < FEWEST_UNITS:
        raise InputError(
            f"a search needs at least {FEWEST_UNITS} different cases or groups, to hold some out, "
            f"and this suite has {len(members)}. Add more."
        )
    units = sorted(members, key=lambda unit: fingerprint([seed, unit]))
    held_out = min(round(len(units) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    dev_end = held_out + min(round(len(units) * _DEV_SHARE), _MOST_DEV)
    parts = (units[dev_end:], units[held_out:dev_end], units[:held_out])
    return Split(*([case_id for unit in part for case_id in members[unit]] for part in parts))


@dataclass(frozen=True)
class Choices:
    """The flags of `fairtrial optimize`, but for the budget."""

    variant: str | None = None
    role: str | None = None
    metric: str | None = None
    proposer: str | None = None
    seed: int = 0


@dataclass(frozen=True)
class Subject:
    id: str
    """Changes with anything that would change the search, but not with its budget."""
    suite: Suite
    variant: str
    settings: ModelTargetSettings
    role: str
    prompt: Prompt
    reads: frozenset[str]
    metric: str
    scale: Scale
    proposer: JudgeSettings
    split: Split
    seed: int
    calls_per_case: float
    """The fewest that a case takes, over its repeats and with its judges."""
    notices: tuple[str, ...]

    def suite_with(self, name: str, prompts: Mapping[str, Path | None]) -> Suite:
        """Return the suite with no gates and a variant for each file. `None` is the original."""
        variants = {
            variant: self.settings.model_copy(update={self.role: file.as_posix()} if file else {})
            for variant, file in prompts.items()
        }
        return _bare(self.suite, variants).model_copy(update={"name": name})


def find_subject(suite: Suite, choices: Choices, max_cost: float | None, store: Path) -> Subject:
    """Return the search's subject. Raises `InputError` for anything that a run would refuse."""
    placed = suite.placed if isinstance(suite, PromptSuite) else (None, None)
    variant, settings = _variant(suite, choices.variant or placed[0])
    proposer = _proposer(suite, settings, choices.proposer)
    load_env_files(suite.folder)
    writer = open_target(proposer, suite.folder)
    if max_cost:
        check_prices({"proposer": writer}, None, None)

    alone = _bare(suite, {variant: settings})
    with prepare(alone, RunOptions(max_cost=max_cost), store) as plan:
        target, forecast = plan.targets[variant], plan.forecast()
        role = _role(target.prompts, choices.role or placed[1], suite.place_of_variant(variant))
        metric = _metric(suite, plan, choices.metric)
        unit_of, cases = _units(plan, target.reads)
        metrics = {name: each.fingerprint for name, each in plan.record.metrics.items()}

    system = [target.fingerprint, role, suite.repeats, writer.fingerprint]
    return Subject(
        id=fingerprint([store.name, suite.title, system, metric, metrics, cases, choices.seed]),
        suite=suite,
        variant=variant,
        settings=settings,
        role=role,
        prompt=target.prompts[role],
        reads=target.reads,
        metric=metric,
        scale=plan.record.metrics[metric].scale,
        proposer=JudgeSettings(
            **{key: getattr(proposer, key) for key in ModelSettings.model_fields}
        ),
        split=split_cases(unit_of, choices.seed),
        seed=choices.seed,
        calls_per_case=(forecast.target_calls + forecast.judge_calls) / forecast.cases,
        notices=plan.record.notices,
    )


def _bare(suite: Suite, variants: Mapping[str, ModelTargetSettings]) -> Suite:
    changes = {"target": None, "variants": dict(variants), "gates": (), "audit": None}
    return suite.model_copy(update=changes | {"matrix": {}})


def _variant(suite: Suite, wanted: str | None) -> tuple[str, ModelTargetSettings]:
    models = model_variants(suite)
    if not models:
        raise InputError(
            "no target of this suite is a model, so it has no prompt to improve. "
            "Give it a `target: {model: ..., system: ...}`.",
            suite.place(),
        )
    if wanted is None and len(models) > 1:
        raise InputError(f"say whose prompt to improve, with --variant: {', '.join(models)}.")
    name = wanted or next(iter(models))
    if name not in models:
        raise InputError(f"--variant: of those that are models, {no_such_variant(name, models)}")
    return name, models[name]


def _role(prompts: Mapping[str, Prompt], wanted: str | None, place: str | None) -> str:
    """Choose the prompt to improve: the one that is kept in a file, or else the system message."""
    roles = [role for role in ROLES if role in prompts and wanted in (None, role)]
    if not roles:
        raise InputError(
            f"this target has no `{wanted or 'system` or `prompt'}` to improve. "
            "Give it one to start from, however short.",
            place,
        )
    return min(roles, key=lambda role: prompts[role].path is None)


def _metric(suite: Suite, plan: Plan, wanted: str | None) -> str:
    metrics = plan.record.metrics
    gated = [gate.metric for gate in suite.gates if gate.metric and gate.metric in metrics]
    name = wanted or next(iter((*gated, *metrics)), None)
    if name is None:
        raise InputError("this suite has no metric to improve. List one.", suite.place())
    if name not in metrics:
        hint = did_you_mean(name, metrics) or f" Its metrics are {', '.join(metrics)}."
        raise InputError(f'--metric: the suite has no "{name}".{hint}')
    scale = metrics[name].scale
    if scale.best is None or scale.worst is None:
        problem = "its range has an open end"
    elif "rivals" in plan.metric_set.by_name[name].definition.needs:
        problem = "it compares variants, and a search tries one at a time"
    else:
        return name
    raise InputError(f"{name} cannot lead a search: {problem}. Name another with --metric.")


def _units(plan: Plan, reads: frozenset[str]) -> tuple[dict[str, str], str]:
    """Return each case's group, and a fingerprint of all cases. Equal questions form a group."""
    unit_of, prints = {}, []
    for position in range(plan.staged.size):
        case = plan.staged.case(position)
        asked = fingerprint(what_is_asked(case, reads - {"id"}))
        unit_of[case.id] = asked if case.group is None else f"group {case.group}"
        prints.append(fingerprint([case.id, case.fingerprint(), case.group, asked]))
    return unit_of, fingerprint(sorted(prints))


def _proposer(suite: Suite, own: ModelTargetSettings, model: str | None) -> ModelTargetSettings:
    """Return the proposer's settings: those that the suite gives that model, without `params`."""
    model = model or own.model
    known = (own, *model_variants(suite).values(), suite.judge)
    source = next((each for each in known if getattr(each, "model", None) == model), None)
    if not isinstance(source, ModelSettings):
        (source,) = variants_of(Suite(target=own), (model,)).values()
    access = ModelSettings.model_fields.keys() - {"params", "timeout"}
    return ModelTargetSettings(**{key: getattr(source, key) for key in access})
