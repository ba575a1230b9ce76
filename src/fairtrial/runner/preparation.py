"""Turn a suite and its options into a plan, checking all that can be checked on the way."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.analysis.figures import count_of
from fairtrial.analysis.gates.stopping import may_stop_early
from fairtrial.core import reads
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.metrics.lineup import Lineup
from fairtrial.runner import checks, provenance, resuming, reuse
from fairtrial.runner.cluster.folder import hidden_in
from fairtrial.runner.dependencies import Dependencies
from fairtrial.runner.gating import with_gates
from fairtrial.runner.intake import Intake
from fairtrial.runner.options import RunOptions
from fairtrial.runner.plan import Plan
from fairtrial.runner.project import Project
from fairtrial.runner.selection import Selection
from fairtrial.runner.services import Services, open_services
from fairtrial.runner.sharding import as_shard
from fairtrial.runner.suite_secrets import keep_suite_secrets
from fairtrial.runner.variants import chosen_variants, variants_of
from fairtrial.store.database import explained, store_path
from fairtrial.store.record import MetricRecord, PromptRecord, RunRecord, VariantRecord
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.store.spool import Spool
from fairtrial.suite.eval_models import with_models
from fairtrial.suite.model import StoredAnswers, Suite
from fairtrial.targets.opening import Target, open_target


@contextmanager
def prepare(
    suite: Suite, options: RunOptions, store_at: str | os.PathLike[str] | None = None
) -> Iterator[Plan]:
    """The plan, good until the block ends. Raises `InputError` for whatever would go wrong."""
    suite = suite.pinned()
    keep_suite_secrets(suite)
    with ExitStack() as stack:
        path, store = store_path(store_at), None
        if options.resume or options.rescore or options.only_failed:
            store = stack.enter_context(Store(path))
        project = Project(suite, path)
        stack.enter_context(reads.watching(project.root))
        with explained(Path("the temporary folder")):
            spool = stack.enter_context(Spool())
            plan = _Preparation(suite, options, store, spool, project).plan(path)
        yield plan


class _Preparation:
    def __init__(
        self, suite: Suite, options: RunOptions, store: Store | None, spool: Spool, project: Project
    ) -> None:
        self.resumes = self.earlier = None
        if store and options.resume:
            self.resumes = resuming.run_to_resume(store, suite.title, options.run)
            options = options.resuming(self.resumes.record.options)
        if store and options.rescore:
            self.earlier = store.find(options.rescore)
            options = options.model_copy(update={"rescore": self.earlier.id})
        elif store and options.only_failed:
            self.earlier = reuse.last_run(store, suite.title, options.run)
            options = options.model_copy(update={"run": self.earlier.id})

        rescoring = self.earlier.record if self.earlier and options.rescore else None
        suite, self.models = with_models(suite, options.model, rescoring)
        self.suite, self.options, self.store, self.spool = suite, options, store, spool
        self.concurrency = options.concurrency or suite.concurrency
        self.lineup = Lineup(suite.folder.absolute(), exact=options.exact)
        self.selection = Selection(options)
        self.intake = Intake(spool, self.lineup, self.selection)
        self.notices = list(suite.notices)
        self.targets: dict[str, Target] = {}
        self.cached: set[str] = set()
        self.dependencies = Dependencies(
            project, in_workers=bool(options.workers or options.cluster)
        )

    def plan(self, path: Path) -> Plan:
        suite, options = self.suite, self.options
        for index, listing in enumerate(suite.metrics):
            self.lineup.add(listing, suite.place("metrics", index))
        if self.earlier and options.rescore:
            variants = self._plan_rescoring(self.earlier)
        else:
            variants = self._plan_playing() if suite.traces is None else self._plan_logs()
        if self.earlier and options.only_failed:
            self._keep_failures(self.earlier, variants)

        self.notices += self.lineup.finish_checks()
        services = open_services(suite, self.lineup, self.concurrency)
        self.dependencies.add_scorers(self.lineup, services.editable_judges)
        if options.max_cost:
            checks.check_prices(self.targets, services.ctx.client, services.ctx.embedder)
        record = with_gates(self._record(variants, services), suite, self.lineup, self.spool, path)
        whole = None
        if options.shard:
            record, whole = as_shard(record, self.spool, options.shard)
        resumes, replaces = self.resumes, None
        if resumes:
            record, in_place = self._carry_on(resumes, record)
            services.ctx.cache_scope = record.judge_scope
            resumes, replaces = (resumes, None) if in_place else (None, resumes)
        if not resumes and may_stop_early(record):
            self.spool.shuffle(seed=record.suite)
        return Plan(
            suite=suite,
            record=record,
            whole=whole,
            options=options,
            concurrency=self.concurrency,
            spool=self.spool,
            targets=self.targets,
            cached=frozenset(self.cached),
            dependencies=self.dependencies,
            lineup=self.lineup,
            services=services,
            store_path=path,
            store=self.store,
            resumes=resumes,
            replaces=replaces,
        )

    def _plan_playing(self) -> dict[str, VariantRecord]:
        suite, spool = self.suite, self.spool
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
        spool.settle_ids()
        self.selection.narrow(spool)
        for name in names:
            if isinstance(each := settings[name], StoredAnswers):
                self.intake.read_answers(name, each.answers, suite.folder)
                if lacking := spool.first_without(name):
                    raise InputError(
                        f'{name} has no answer for this case, "{lacking[0].id}" '
                        f"({lacking[1]:,} in all). Answers are joined by id, or else by input; "
                        "add them, or leave those cases out.",
                        lacking[0].place,
                    )
            else:
                spool.plan(name, self.options.repeats or suite.repeats)
        checks.check_needs(self.lineup, self.intake.keys, self.targets)
        checks.check_applicable(self.lineup, settings, self.targets, spool)
        return self._variants(names or chosen_variants(self.intake.stored, self.options.variant))

    def _plan_logs(self) -> dict[str, VariantRecord]:
        variants_of(self.suite, self.models)
        self.intake.read_logs(self.suite)
        self.selection.narrow(self.spool)
        checks.check_needs(self.lineup, self.intake.keys, {})
        return self._variants(chosen_variants(self.intake.stored, self.options.variant))

    def _plan_rescoring(self, run: StoredRun) -> dict[str, VariantRecord]:
        """The suite's cases are used where it has any, so that a corrected reference counts."""
        spool = self.spool
        if self.suite.cases is None:
            for position, _, identity in run.case_keys():
                self.intake.add(run.case(position), identity)
        else:
            played = any(variant.reads for variant in run.record.variants.values())
            has_target = played or bool(self.suite.named_variants)
            self.intake.read_cases(self.suite, {}, has_target=has_target)
            spool.keep_trials([])
        spool.settle_ids()
        if lost := reuse.share_traces(spool, run):
            self.notices.append(
                f"Left out: {count_of(lost, 'case')} of run {run.id} whose input changed or went."
            )
        self.selection.narrow(spool)
        names = chosen_variants(run.record.variants, self.options.variant)
        spool.keep_trials(names)
        if not spool.count_cases():
            raise InputError(f"run {run.id} has no trace for these cases. Name another run.")
        if untried := spool.count_chosen() - spool.count_cases():
            self.notices.append(
                f"Left out: {count_of(untried, 'case')} of the suite with no trace."
            )
        self.notices += reuse.rescoring_notices(run, self.suite)
        checks.check_needs(self.lineup, self.intake.keys | run.output_keys(), {})
        return {name: run.record.variants[name] for name in names}

    def _keep_failures(self, run: StoredRun, variants: dict[str, VariantRecord]) -> None:
        for name in variants:
            self.spool.drop_trials(name, except_ids=run.failed_cases(name))
        if not self.spool.count_cases():
            raise InputError(
                f"--only-failed: none of these cases failed in run {run.id}. Leave the flag out."
            )
        self.notices.append(
            f"These are only the cases that failed in run {run.id}, so the scores and gates do "
            "not speak for the whole suite."
        )

    def _variants(self, names: list[str]) -> dict[str, VariantRecord]:
        self.spool.keep_trials(names)
        return {
            name: _record_of(self.targets[name])
            if name in self.targets
            else VariantRecord(fingerprint=f"{self.intake.stored[name]:016x}")
            for name in names
        }

    def _record(self, variants: dict[str, VariantRecord], services: Services) -> RunRecord:
        suite = self.suite
        planned = self.spool.count_trials()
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
            cases=self.spool.count_cases(),
            scenarios=self.intake.scenarios,
            options=self.options.to_store(),
            traces_from=self.options.rescore,
            columns=self.intake.columns,
            notices=(*self.intake.notices, *self.notices, *self._unsent),
            unreadable=self.intake.unreadable,
            **provenance.of_suite(suite, priced=priced),
        )

    @cached_property
    def _unsent(self) -> tuple[str, ...]:
        """Code that falls back on a default for a missing file would score otherwise there."""
        if not self.options.cluster or not (hidden := hidden_in(self.suite.folder)):
            return ()
        more = f" and {len(hidden) - 5:,} more" if hidden[5:] else ""
        return (f"The cluster's workers do not get {', '.join(hidden[:5])}{more}.",)

    def _audit(self) -> dict[str, Any] | None:
        audit = getattr(self.suite, "audit", None)
        try:
            return audit and audit.to_store(self.suite.folder, list(self.lineup.by_name))
        except InputError as error:
            raise error.at(self.suite.place("audit")) from None

    def _metrics(self, services: Services, variants: list[str]) -> dict[str, MetricRecord]:
        for_all = {metric.name for metric in self.lineup.for_all}
        wanted = for_all.union(
            self.spool.count_listings(), (gate.metric for gate in self.suite.gates)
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
            for name, metric in self.lineup.by_name.items()
            if name in wanted
        }

    def _carry_on(self, run: StoredRun, record: RunRecord) -> tuple[RunRecord, bool]:
        """The record to resume with, and whether the run itself can go on."""
        files = self.dependencies.changed_since(run)
        ignored = tuple(
            resuming.check_changed_files(run, files, ignore=self.options.ignore_changes)
        )
        resuming.refuse_changed_variants(run, record)
        if record.judge_scope and "judge" not in files and record.judge == run.record.judge:
            scope = run.record.judge_scope or record.judge_scope
            record = record.model_copy(update={"judge_scope": scope})
        rescored = any(not owner.startswith("variant ") for owner in files)
        was, now = run.record.metrics, record.metrics
        is_same = was.keys() == now.keys() and all(was[key].is_same_as(now[key]) for key in now)
        changed = None if is_same and not rescored else "metrics or judge"
        if self.spool.differs_from(run):
            changed = "cases"
        reuse.share_traces(self.spool, run)
        self.spool.keep_trials(list(record.variants))
        # A promotion since the run began must not move its line.
        baselines = {
            name: run.record.baselines.get(name, now) for name, now in record.baselines.items()
        }
        abandoned = (*resuming.abandoned_calls(run), *ignored)
        if changed is None:
            changes = {name: getattr(record, name) for name in ("gates", "options", "judge_scope")}
            changes["baselines"] = baselines
            notices = (*run.record.notices, *abandoned, *self._unsent)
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
