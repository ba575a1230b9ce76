"""Turn a suite and its options into a plan, checking all that can be checked on the way."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.analysis.gates.early_stop import may_stop_early
from fairtrial.core import hooks, reads
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.numbers import count_of
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner import plan as provenance
from fairtrial.runner import resume
from fairtrial.runner.check_gates import with_gates
from fairtrial.runner.dependencies import Dependencies
from fairtrial.runner.intake import Intake
from fairtrial.runner.judges import JudgeContext, open_judge_context
from fairtrial.runner.options import RunOptions
from fairtrial.runner.plan import Plan
from fairtrial.runner.project import Project
from fairtrial.runner.select import Selection, as_shard, chosen_variants, variants_of
from fairtrial.runner.suite_secrets import register_suite_secrets
from fairtrial.store.database import store_path, translate_store_errors
from fairtrial.store.record import MetricRecord, PromptRecord, RunRecord, VariantRecord
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.model import StoredAnswers, Suite
from fairtrial.targets.registry import Target, open_target
from fairtrial.targets.settings import CommandSettings, HttpSettings

_IN_EVERY_ITEM = frozenset(
    {"id", "input", "question", "answer", "metadata", "group", "tags", "turns"}
    | {"trace", "workspace", "rivals"}
)
_MOST_LISTED = 12
_PRICE_FORM = "in dollars a million tokens: `price: {input: 1.25, output: 10}`"
_SHOW_MORE = "Name them under an endpoint's `outputs`, give a command another `output`"
_READ_TOOL_CALLS = frozenset(
    {"tool_calls", "agent.tool_errors", "agent.loops", "agent.recovery", "agent.single_tool_call"}
    | {"agent.order", "agent.grounded_claims", "agent.over_exploration", "agent.clean_success"}
    | {"agent.bad_calls"}
)


def check_needs(
    metric_set: MetricSet, keys: Collection[str], targets: Mapping[str, Target]
) -> None:
    """Refuse a metric that reads a field which no case can have."""
    gives = [target.gives for target in targets.values()]
    available = _IN_EVERY_ITEM.union(keys, *filter(None, gives))
    for name, metric in metric_set.by_name.items():
        for need in metric.definition.needs:
            choices = need.split("|")
            # A function may return any key, but a reference comes only from the case.
            if available.intersection(choices) or (None in gives and choices != ["reference"]):
                continue
            others = ", ".join(f'"{key}"' for key in sorted(keys)[:_MOST_LISTED])
            hint = did_you_mean(choices[0], keys) or (others and f" They have {others}.")
            raise InputError(
                f'{metric.source} needs "{choices[0]}", and no case has one.'
                f"{hint} Add it, or name its column with "
                f"`fields: {{{choices[0]}: COLUMN}}`.",
                metric_set.places[name],
            )


def check_applicable(
    metric_set: MetricSet,
    variants: Mapping[str, object],
    targets: Mapping[str, Target],
    staged: StagedRun,
) -> None:
    """Refuse a metric that could give no trial a number, whatever the targets answered."""
    if not targets or any(isinstance(each, StoredAnswers) for each in variants.values()):
        return
    for name, metric in metric_set.by_name.items():
        if problem := _why_it_never_applies(metric, variants, targets, staged):
            raise InputError(
                f"{metric.source} {problem}, or remove the metric.", metric_set.places[name]
            )


def _why_it_never_applies(
    metric: BoundMetric,
    variants: Mapping[str, object],
    targets: Mapping[str, Target],
    staged: StagedRun,
) -> str | None:
    needs, built_in = metric.definition.needs, metric.source if metric.built_in else ""
    cases = map(staged.case, range(staged.size))
    if "rivals" in needs and metric.built_in and len(variants) < 2:
        return "compares variants, and the suite has one. Add another under `variants`"
    if len(targets) < len(variants):  # The variants that were left out may be its reason.
        return None
    if "workspace" in needs and not any(
        target.system.wants_workspace(case) for case in cases for target in targets.values()
    ):
        return (
            "reads a workspace, and no trial has one. Give the cases `files`, a model "
            "`tools: [workspace]`, or a function a `workspace` parameter"
        )
    if built_in == "outcome":
        return "reads the reward in a log, and a target gives none. Score `traces`"
    if built_in == "turns_completed" and not (
        any(target.user for target in targets.values()) or any(case.turns for case in cases)
    ):
        return "counts a scenario's turns, and no case has any. Give the cases `turns`"
    if built_in == "cost" and all(map(_has_no_price, targets.values())):
        model = next(iter(targets.values())).model
        return f'needs a price, and that of "{model}" is not known. Give it one, {_PRICE_FORM}'
    if all(map(_gives_only_text, variants.values())):
        if built_in in _READ_TOOL_CALLS:
            return f"reads tool calls, and the target shows none. {_SHOW_MORE}"
        if built_in in ("cost", "tokens"):
            return f"reads token counts, and the target gives none. {_SHOW_MORE}"
    return None


def _has_no_price(target: Target) -> bool:
    """OpenRouter's replies carry their own cost."""
    return bool(target.model and not target.priced and not target.model.startswith("openrouter"))


def _gives_only_text(settings: object) -> bool:
    if isinstance(settings, HttpSettings):
        return bool(settings.answer) and not {"tool_calls", "usage"} & settings.outputs.keys()
    return isinstance(settings, CommandSettings) and settings.output == "text"


def check_prices(targets: Mapping[str, Target], judge: object, embedder: object) -> None:
    """A cap on cost means nothing for a model with no known price."""
    unpriced = [target.model for target in targets.values() if target.model and not target.priced]
    unpriced += [
        "the simulated user" for each in targets.values() if each.user and not each.user.priced
    ]
    if getattr(judge, "priced", None) is False and getattr(judge, "provider", None):
        from fairtrial.clients.judges import name_of_judge

        unpriced.append(name_of_judge(judge))
    if getattr(embedder, "has_price", None) is False:
        unpriced.append("the embedder")
    if unpriced:
        raise InputError(
            f'--max-cost cannot hold, since the price of "{unpriced[0]}" is not known. '
            f"Give it one, {_PRICE_FORM}."
        )


@contextmanager
def prepare(
    suite: Suite, options: RunOptions, store_at: str | os.PathLike[str] | None = None
) -> Iterator[Plan]:
    """The plan, good until the block ends. Raises `InputError` for whatever would go wrong."""
    suite = suite.pinned()
    register_suite_secrets(suite)
    with ExitStack() as stack:
        path, store = store_path(store_at), None
        if options.resume or options.rescore or options.only_failed:
            store = stack.enter_context(Store(path))
        project = Project(suite, path)
        stack.enter_context(reads.watching(project.root))
        with translate_store_errors(Path("the temporary folder")):
            staged = stack.enter_context(StagedRun())
            plan = _Preparation(suite, options, store, staged, project).plan(path)
        yield plan


class _Preparation:
    def __init__(
        self,
        suite: Suite,
        options: RunOptions,
        store: Store | None,
        staged: StagedRun,
        project: Project,
    ) -> None:
        self.resumes = self.earlier = None
        if store and options.resume:
            self.resumes = resume.run_to_resume(store, suite.title, options.run)
            options = options.resuming(self.resumes.record.options)
        if store and options.rescore:
            self.earlier = store.find(options.rescore)
            options = options.model_copy(update={"rescore": self.earlier.id})
        elif store and options.only_failed:
            self.earlier = resume.last_run(store, suite.title, options.run)
            options = options.model_copy(update={"run": self.earlier.id})

        rescoring = self.earlier.record if self.earlier and options.rescore else None
        suite, self.models = suite.with_models(options.model, rescoring)
        self.suite, self.options, self.store, self.staged = suite, options, store, staged
        self.concurrency = options.concurrency or suite.concurrency
        self.metric_set = MetricSet(suite.folder.absolute(), exact=options.exact)
        self.selection = Selection(options)
        self.intake = Intake(staged, self.metric_set, self.selection)
        self.notices = list(suite.notices)
        self.targets: dict[str, Target] = {}
        self.cached: set[str] = set()
        self.dependencies = Dependencies(project, in_workers=bool(options.executor))

    def plan(self, path: Path) -> Plan:
        suite, options = self.suite, self.options
        for index, listing in enumerate(suite.metrics):
            self.metric_set.add(listing, suite.place("metrics", index))
        if self.earlier and options.rescore:
            variants = self._plan_rescoring(self.earlier)
        else:
            variants = self._plan_playing() if suite.traces is None else self._plan_logs()
        if self.earlier and options.only_failed:
            self._keep_failures(self.earlier, variants)

        self.notices += self.metric_set.finish_checks()
        services = open_judge_context(suite, self.metric_set, self.concurrency)
        self.dependencies.add_scorers(self.metric_set, services.editable_judges)
        if options.max_cost:
            check_prices(self.targets, services.ctx.client, services.ctx.embedder)
        record = with_gates(
            self._record(variants, services), suite, self.metric_set, self.staged, path
        )
        whole = None
        if options.shard:
            record, whole = as_shard(record, self.staged, options.shard)
        resumes, replaces = self.resumes, None
        if resumes:
            record, in_place = self._carry_on(resumes, record)
            services.ctx.cache_scope = record.judge_scope
            resumes, replaces = (resumes, None) if in_place else (None, resumes)
        if not resumes and may_stop_early(record):
            self.staged.shuffle(seed=record.suite)
        return Plan(
            suite=suite,
            record=record,
            whole=whole,
            options=options,
            concurrency=self.concurrency,
            staged=self.staged,
            targets=self.targets,
            cached=frozenset(self.cached),
            dependencies=self.dependencies,
            metric_set=self.metric_set,
            services=services,
            store_path=path,
            store=self.store,
            resumes=resumes,
            replaces=replaces,
        )

    def _plan_playing(self) -> dict[str, VariantRecord]:
        suite, staged = self.suite, self.staged
        settings = variants_of(suite, self.models)
        names = chosen_variants(settings, self.options.variant) if settings else []
        for name in names:
            if not isinstance(each := settings[name], StoredAnswers):
                try:
                    self.targets[name] = open_target(each, suite.folder, self.concurrency)
                except InputError as error:
                    raise error.at(suite.place_of_variant(name)) from None
                self.dependencies.add_variant(name, each, self.targets[name].cache_salt)
                if each.cache:
                    self.cached.add(name)

        self.intake.read_cases(suite, self.targets, has_target=bool(settings))
        staged.assign_ids()
        self.selection.narrow(staged)
        for name in names:
            if isinstance(each := settings[name], StoredAnswers):
                self.intake.read_answers(name, each.answers, suite.folder)
                if lacking := staged.first_without(name):
                    raise InputError(
                        f'{name} has no answer for this case, "{lacking[0].id}" '
                        f"({lacking[1]:,} in all). Answers are joined by id, or else by input; "
                        "add them, or leave those cases out.",
                        lacking[0].place,
                    )
            else:
                staged.plan(name, self.options.repeats or suite.repeats)
        check_needs(self.metric_set, self.intake.keys, self.targets)
        check_applicable(self.metric_set, settings, self.targets, staged)
        return self._variants(names or chosen_variants(self.intake.stored, self.options.variant))

    def _plan_logs(self) -> dict[str, VariantRecord]:
        variants_of(self.suite, self.models)
        self.intake.read_logs(self.suite)
        self.selection.narrow(self.staged)
        check_needs(self.metric_set, self.intake.keys, {})
        return self._variants(chosen_variants(self.intake.stored, self.options.variant))

    def _plan_rescoring(self, run: StoredRun) -> dict[str, VariantRecord]:
        """The suite's cases are used where it has any, so that a corrected reference counts."""
        staged = self.staged
        if self.suite.cases is None:
            for position, _, identity in run.case_keys():
                self.intake.add(run.case(position), identity)
        else:
            played = any(variant.reads for variant in run.record.variants.values())
            has_target = played or bool(self.suite.named_variants)
            self.intake.read_cases(self.suite, {}, has_target=has_target)
            staged.keep_trials([])
        staged.assign_ids()
        if lost := resume.share_traces(staged, run):
            self.notices.append(
                f"Left out: {count_of(lost, 'case')} of run {run.id} whose input changed or went."
            )
        self.selection.narrow(staged)
        names = chosen_variants(run.record.variants, self.options.variant)
        staged.keep_trials(names)
        if not staged.count_cases():
            raise InputError(f"run {run.id} has no trace for these cases. Name another run.")
        if untried := staged.count_chosen() - staged.count_cases():
            self.notices.append(
                f"Left out: {count_of(untried, 'case')} of the suite with no trace."
            )
        self.notices += resume.rescoring_notices(run, self.suite)
        check_needs(self.metric_set, self.intake.keys | run.output_keys(), {})
        return {name: run.record.variants[name] for name in names}

    def _keep_failures(self, run: StoredRun, variants: dict[str, VariantRecord]) -> None:
        for name in variants:
            self.staged.drop_trials(name, except_ids=run.failed_cases(name))
        if not self.staged.count_cases():
            raise InputError(
                f"--only-failed: none of these cases failed in run {run.id}. Leave the flag out."
            )
        self.notices.append(
            f"These are only the cases that failed in run {run.id}, so the scores and gates do "
            "not speak for the whole suite."
        )

    def _variants(self, names: list[str]) -> dict[str, VariantRecord]:
        self.staged.keep_trials(names)
        return {
            name: _record_of(self.targets[name])
            if name in self.targets
            else VariantRecord(fingerprint=f"{self.intake.stored[name]:016x}")
            for name in names
        }

    def _record(self, variants: dict[str, VariantRecord], services: JudgeContext) -> RunRecord:
        suite = self.suite
        planned = self.staged.count_trials()
        if not planned:
            raise InputError("no trial matches all of these filters together. Leave one out.")
        variants = {name: variant for name, variant in variants.items() if name in planned}
        priced = services.priced or any(target.priced for target in self.targets.values())
        if self.options.max_cost and not priced:
            self.notices.append(
                "This run calls no priced model, so --max-cost counts only what a target reports."
            )
        return RunRecord(
            variants=variants,
            metrics=self._metrics(services, sorted(variants)),
            judge=services.judge_name,
            judge_scope=services.ctx.cache_scope,
            audit=self._audit(),
            cases=self.staged.count_cases(),
            scenarios=self.intake.scenarios,
            options=self.options.to_store(),
            traces_from=self.options.rescore,
            columns=self.intake.columns,
            notices=(*self.intake.notices, *self.notices, *self._executor_notices),
            unreadable=self.intake.unreadable,
            **provenance.suite_provenance(suite, priced=priced),
        )

    @cached_property
    def _executor_notices(self) -> tuple[str, ...]:
        executor = self.options.executor
        return hooks.load(executor.notices)(self.suite) if executor and executor.notices else ()

    def _audit(self) -> dict[str, Any] | None:
        audit = getattr(self.suite, "audit", None)
        try:
            return audit and audit.to_store(self.suite.folder, list(self.metric_set.by_name))
        except InputError as error:
            raise error.at(self.suite.place("audit")) from None

    def _metrics(self, services: JudgeContext, variants: list[str]) -> dict[str, MetricRecord]:
        for_all = {metric.name for metric in self.metric_set.for_all}
        wanted = for_all.union(
            self.staged.count_listings(), (gate.metric for gate in self.suite.gates)
        )
        rivals = {"the set of variants": fingerprint(variants)}
        return {
            name: MetricRecord(
                # A case's options for a metric are part of the case's fingerprint.
                fingerprint=services.fingerprint_of(metric, with_options=name in for_all),
                source=metric.source,
                scale=metric.scale,
                per_case=name not in for_all,
                files=self.dependencies.files_of_metric(name)
                | (rivals if "rivals" in metric.definition.needs else {}),
            )
            for name, metric in self.metric_set.by_name.items()
            if name in wanted
        }

    def _carry_on(self, run: StoredRun, record: RunRecord) -> tuple[RunRecord, bool]:
        """The record to resume with, and whether the run itself can go on."""
        files = self.dependencies.changed_since(run)
        ignored = tuple(resume.check_changed_files(run, files, ignore=self.options.ignore_changes))
        resume.refuse_changed_variants(run, record)
        if record.judge_scope and "judge" not in files and record.judge == run.record.judge:
            scope = run.record.judge_scope or record.judge_scope
            record = record.model_copy(update={"judge_scope": scope})
        rescored = any(not owner.startswith("variant ") for owner in files)
        was, now = run.record.metrics, record.metrics
        is_same = was.keys() == now.keys() and all(was[key].is_same_as(now[key]) for key in now)
        changed = None if is_same and not rescored else "metrics or judge"
        if self.staged.differs_from(run):
            changed = "cases"
        resume.share_traces(self.staged, run)
        self.staged.keep_trials(list(record.variants))
        # A promotion since the run began must not move its line.
        baselines = {
            name: run.record.baselines.get(name, now) for name, now in record.baselines.items()
        }
        abandoned = (*resume.abandoned_calls(run), *ignored)
        if changed is None:
            changes = {name: getattr(record, name) for name in ("gates", "options", "judge_scope")}
            changes["baselines"] = baselines
            notices = (*run.record.notices, *abandoned, *self._executor_notices)
            changes["notices"] = tuple(dict.fromkeys(notices))
            return run.record.model_copy(update=changes), True
        notice = (
            f"The {changed} changed since run {run.id} began, so it goes on as a new run "
            "that keeps every trace that still holds."
        )
        changes = {"traces_from": run.id, "notices": (*record.notices, notice, *abandoned)}
        return record.model_copy(update=changes), False


def _record_of(target: Target) -> VariantRecord:
    prompts = {
        role: PromptRecord(
            hash=prompt.hash,
            text=prompt.text,
            name=prompt.name,
            version=prompt.version,
            path=prompt.path and Path(prompt.path).as_posix(),
        )
        for role, prompt in target.prompts.items()
    }
    return VariantRecord(
        fingerprint=target.fingerprint,
        model=target.model,
        prompts=prompts,
        reads=tuple(sorted(target.reads)),
    )
