"""Start runs from Python."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, chdir
from typing import Any

from fairtrial.api.run import Run, StorePath
from fairtrial.core.blocking import block_on
from fairtrial.core.case import MetricListing
from fairtrial.runner.execution import execute
from fairtrial.runner.options import make_options
from fairtrial.runner.plan import Plan
from fairtrial.runner.preparation import prepare
from fairtrial.suite.loading import load_suite, make_suite
from fairtrial.suite.model import Suite

SuiteOrPath = Suite | str | os.PathLike[str]


def evaluate(
    cases: Any,
    target: Any = None,
    metrics: Iterable[MetricListing] = (),
    *,
    store: StorePath = None,
    **settings: Any,
) -> Run:
    """Play the cases against the target and score them. With no target, score their `answer`s.

    Args:
        cases: A path, or a list of dicts, strings or `Case`s.
        target: A function, a model's name, or a target's settings as a dict.
        metrics: Names, functions, or `{metric: options}`.
        store: By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
        settings: Any other key of a suite, such as `gates`, or any option of `run_suite`.
    """
    return _run_keys({"cases": cases, "target": target, "metrics": metrics, **settings}, store)


def score(
    traces: Any, metrics: Iterable[MetricListing], *, store: StorePath = None, **settings: Any
) -> Run:
    """Score what already happened: a path to logs, or `Trial`s or `Trace`s. See `evaluate`."""
    return _run_keys({"traces": traces, "metrics": metrics, **settings}, store)


def run_suite(suite: SuiteOrPath = "suite.yaml", *, store: StorePath = None, **options: Any) -> Run:
    """Run a suite. The options are the flags of `fairtrial run`, such as `resume=True`."""
    # The caller gets its working folder back, whatever the target does with it.
    with chdir("."), _prepared(suite, options, store) as plan:
        return Run(block_on(execute(plan)), plan.store_path)


async def run_suite_async(
    suite: SuiteOrPath = "suite.yaml", *, store: StorePath = None, **options: Any
) -> Run:
    """`run_suite` on the caller's loop, for targets and metrics that are bound to it."""
    with _prepared(suite, options, store) as plan:
        return Run(await execute(plan), plan.store_path)


def _prepared(
    suite: SuiteOrPath, options: dict[str, Any], store: StorePath
) -> AbstractContextManager[Plan]:
    loaded = suite if isinstance(suite, Suite) else load_suite(suite)
    return prepare(loaded, make_options(options), store)


def _run_keys(keys: dict[str, Any], store: StorePath) -> Run:
    options = {key: keys.pop(key) for key in list(keys) if key not in Suite.model_fields}
    return run_suite(make_suite(keys), store=store, **options)
