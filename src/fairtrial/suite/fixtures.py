"""The suite that a folder of fixtures stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.clients.judges import JudgeSettings
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.core.gate import Gate
from fairtrial.core.process import run_command
from fairtrial.metrics.binding import split_listing
from fairtrial.suite.model import Suite
from fairtrial.targets.program import Program
from fairtrial.targets.settings import FunctionSettings

# Time for the command's own limit to end it, and to say so.
_GRACE_SECONDS = 30


def fixture_suite(
    folder: Path,
    cases: Sequence[Case],
    target: FunctionSettings | None,
    judge: JudgeSettings | None,
    concurrency: int,
) -> Suite:
    names = [part for part in folder.resolve().parts[1:] if part != "fixtures"]
    return Suite(
        name="/".join(names[-2:]) or "fixtures",
        cases=list(cases),
        target=target,
        judge=judge,
        concurrency=concurrency,
        metrics=("fields",),
        gates=(Gate.model_validate("all_pass"),),
    )


def command_target(command: list[str], timeout: float, cases: Sequence[Case]) -> FunctionSettings:
    """A command whose exit code is part of its answer, since a fixture may expect a failure."""
    manual = {case.input for case in cases if case.fields.get("manual")}
    manual -= {case.input for case in cases if not case.fields.get("manual")}
    return FunctionSettings(
        function=_FixtureCommand(command, timeout, frozenset(manual)),
        params={"version": Program(command, {}, Path.cwd()).fingerprint},
        timeout=timeout + _GRACE_SECONDS,
    )


def with_missing(suite: Suite, missing: str | None) -> Suite:
    """The suite with that option set wherever its `metrics` list `fields`."""
    if missing is None:
        return suite
    listings, found = [], False
    for index, listing in enumerate(suite.metrics):
        try:
            name, options = split_listing(listing)
        except InputError as error:
            raise error.at(suite.place("metrics", index)) from None
        found |= name == "fields"
        listings.append({name: options | {"missing": missing}} if name == "fields" else listing)
    if not found:
        raise InputError(
            "--missing sets an option of `fields`, which this suite's metrics do not list. "
            "Leave it out, or write `missing:` where a case lists that metric.",
            suite.place("metrics"),
        )
    return suite.model_copy(update={"metrics": tuple(listings)})


@dataclass(frozen=True, repr=False)
class _FixtureCommand:
    command: list[str]
    timeout: float
    manual_prompts: frozenset[str]

    async def __call__(self, prompt: str, version: str) -> dict[str, Any]:
        """`version` is there to join the variant's fingerprint."""
        if prompt in self.manual_prompts:
            return {"answer": None}
        finished = await run_command(self.command, stdin=prompt, timeout=self.timeout)
        if finished.stopped:
            raise finished.stopped
        printed = finished.stdout.removeprefix("\ufeff")
        answer = {"raw_output": printed, "stderr": finished.stderr, "exit_code": finished.exit_code}
        return {"answer": answer}
