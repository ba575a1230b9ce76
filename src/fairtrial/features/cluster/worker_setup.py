"""What a worker is sent, and how it opens from that the same targets, metrics and judge."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError, describe
from fairtrial.features.cluster.folder import ShippedFile, pack, unpacked
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.judges import JudgeContext, open_judge_context
from fairtrial.runner.plan import Plan
from fairtrial.runner.select import variants_of
from fairtrial.store.record import RunRecord
from fairtrial.suite.model import Suite
from fairtrial.targets.registry import Target, open_target

_RATE = "requests_per_minute"


class Share(NamedTuple):
    """One worker's part of the caps on calls."""

    seat: int = 0
    seats: int = 1

    def of(self, slots: int) -> int:
        return slots // self.seats + (self.seat < slots % self.seats)


@dataclass(frozen=True, slots=True)
class WorkerPayload:
    folder: Path
    files: list[ShippedFile] | None
    """`None` for workers on this machine, which use the folder where it is."""
    code: bytes
    """The suite and the cases' own functions. They may need the files before they can be read."""
    record: RunRecord
    variants: tuple[str, ...]
    concurrency: int


@dataclass(frozen=True, slots=True)
class Clients:
    targets: dict[str, Target]
    services: JudgeContext

    async def aclose(self) -> None:
        for resource in (*self.targets.values(), *self.services.opened):
            await resource.aclose()


def ship(plan: Plan) -> WorkerPayload:
    import cloudpickle  # type: ignore[import-untyped]

    suite = plan.suite
    bare = suite.model_copy(
        update={
            "cases": None,
            "traces": None,
            "target": None,
            "variants": variants_of(suite, plan.options.model),
        }
    )
    try:
        code = cloudpickle.dumps(
            (bare, plan.metric_set.functions, plan.metric_set.implied, _with_own_metrics(plan))
        )
    except Exception as error:
        raise InputError(
            f"the suite cannot be sent to workers ({describe(error)}). Name its functions as "
            '"file.py:name", and give its judge as settings.'
        ) from None
    files = None
    if plan.options.cluster:
        sources = [getattr(source, "path", None) for source in (suite.cases, suite.traces)]
        read_here = [suite.folder / path for path in sources if isinstance(path, str | Path)]
        files = pack(suite.folder, plan.store_path, read_here)
    return WorkerPayload(
        suite.folder.resolve(), files, code, plan.record, tuple(plan.targets), plan.concurrency
    )


def has_shared_caps(plan: Plan) -> bool:
    """Whether it has caps that the driver cannot keep alone, by how many trials it hands out."""
    return bool(plan.services.opened) or any(_rates(plan.suite.named_variants))


class Kit:
    """A shipment, unpacked for as long as the stack is open. Raises `InputError`."""

    def __init__(self, shipment: WorkerPayload, stack: ExitStack) -> None:
        self._shipment = shipment
        self.folder = folder = shipment.folder
        if shipment.files is not None:
            self.folder = folder = stack.enter_context(unpacked(shipment.files, folder.name))
        try:
            suite, functions, implied, cases = pickle.loads(shipment.code)
        except Exception as error:
            raise InputError(
                f"the suite cannot be read ({describe(error)}). Install there what it imports."
            ) from None
        self.suite: Suite = suite
        suite._base = None
        if suite.path:
            suite._path = folder / suite.path.name
        self.metric_set = MetricSet(folder, exact=bool(shipment.record.options.get("exact")))
        self.metric_set.functions = functions
        for index, listing in enumerate(suite.metrics):
            self.metric_set.add(listing, suite.place("metrics", index))
        for case in cases:
            self.metric_set.bind_case_metrics(case)
        self.metric_set.imply(implied)

    def open(self, share: Share) -> Clients:
        concurrency = self._shipment.concurrency
        suite = _slowed(self.suite, share.seats)
        targets = {
            name: open_target(suite.variants[name], self.folder, concurrency)
            for name in self._shipment.variants
        }
        clients = Clients(
            targets,
            open_judge_context(
                suite, self.metric_set, share.of(concurrency), self._shipment.record.judge_scope
            ),
        )
        # A function that was sent by value has no source to compare, and cannot differ.
        if suite.path and (other := next(self._differences(clients), None)):
            raise InputError(
                f"{other} is not the same there as here. Give the workers the same packages, "
                "and the same variables for providers' addresses."
            )
        return clients

    def _differences(self, clients: Clients) -> Iterator[str]:
        record = self._shipment.record
        for name, target in clients.targets.items():
            if name in record.variants and target.fingerprint != record.variants[name].fingerprint:
                yield f'the variant "{name}"'
        for name, metric in self.metric_set.by_name.items():
            if known := record.metrics.get(name):
                here = clients.services.fingerprint_of(metric, with_options=not known.per_case)
                if here != known.fingerprint:
                    yield f'the metric "{name}", or its judge,'


def _with_own_metrics(plan: Plan) -> list[Case]:
    """Enough cases for a worker's metric set to meet every metric that only cases list."""
    cases = map(plan.staged.case, plan.staged.first_to_list())
    return [Case(metrics=case.metrics, turns=case.turns) for case in cases]


def _rates(settings: Any) -> Iterator[float]:
    """Every cap on requests a minute, however deep: a simulated user has one too."""
    if isinstance(settings, Frozen | dict):
        for name, value in dict(settings).items():
            if name == _RATE and isinstance(settings, Frozen) and value:
                yield value
            yield from _rates(value)
    elif isinstance(settings, tuple | list):
        for each in settings:
            yield from _rates(each)


def _slowed(settings: Any, factor: int) -> Any:
    """The settings, with each of their `_rates` divided."""
    if not any(_rates(settings)):
        return settings
    if isinstance(settings, Frozen):
        changes = {
            name: value / factor if name == _RATE and value else _slowed(value, factor)
            for name, value in settings
        }
        return settings.model_copy(
            update={
                name: new for name, new in changes.items() if new is not getattr(settings, name)
            }
        )
    if isinstance(settings, dict):
        return {name: _slowed(value, factor) for name, value in settings.items()}
    return type(settings)(_slowed(each, factor) for each in settings)
