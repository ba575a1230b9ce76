"""A metric as a suite lists it: the function with its name, options and pass mark."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core.case import MetricListing
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import content_hash, fingerprint
from fairtrial.core.score import Scale
from fairtrial.core.source import code_fingerprint
from fairtrial.core.usercode import name_of
from fairtrial.formats.yamltext import as_numbers
from fairtrial.metrics.catalog import built_in_name, find_metric
from fairtrial.metrics.definition import Definition, definition_of
from fairtrial.metrics.options import check_options, check_parameters, options_of, takes_context


@dataclass(frozen=True, slots=True)
class BoundMetric:
    name: str
    """What it is reported under."""
    source: str
    """What it was listed by."""
    function: Callable[..., Any]
    definition: Definition
    options: dict[str, Any]
    scale: Scale
    turn: int | None
    """The turn after which it looks; `None` for the end."""
    takes_context: bool
    built_in: bool

    @property
    def may_call_out(self) -> bool:
        """Whether it might use the judge or the embedder. A user's metric need not declare it."""
        declared = bool(self.definition.uses or self.definition.prompts)
        return declared or (self.takes_context and not self.built_in)

    @property
    def may_wait(self) -> bool:
        """Whether it might wait for a call, a command or a thread."""
        has_a_process = self.source == "math" or "workspace" in self.definition.needs
        return not self.built_in or self.may_call_out or has_a_process

    def fingerprint(self, *, with_options: bool = True) -> str:
        code = self.source if self.built_in else code_fingerprint(self.function)
        options = {name: _identity(value) for name, value in self.options.items()}
        return fingerprint([code, self.definition.version, options if with_options else None])


def split_listing(listing: MetricListing) -> tuple[str | Callable[..., Any], dict[str, Any]]:
    """A listing's name or function, and its options."""
    if isinstance(listing, str) or callable(listing):
        return listing, {}
    if not isinstance(listing, dict) or len(listing) != 1:
        raise InputError(
            "a metric is a name, or one name with its options under it, "
            "as in {regex: {pattern: '\\d+'}}. Check the indentation."
        )
    ((named, options),) = listing.items()
    if not isinstance(options, dict | None):
        raise InputError(f"the options of {named} need names. Write {{{named}: {{NAME: VALUE}}}}.")
    return named, dict(options or {})


def bind(
    listing: MetricListing, folder: Path, *, turn: int | None = None, exact: bool = False
) -> BoundMetric:
    """Find and check a listed metric. `exact` sets that option on the built-ins that have it."""
    named, options = split_listing(listing)
    function: Callable[..., Any]
    if isinstance(named, str):
        function, source = find_metric(named, folder), named
    else:
        if isinstance(named, functools.partial) and not named.args:
            options = named.keywords | options
            named = named.func
        function, source = named, built_in_name(named) or name_of(named)
    built_in = built_in_name(function) is not None
    name = source.rpartition(":")[2]
    name = str(options.pop("as", None) or (name if turn is None else f"turn{turn}.{name}"))

    definition = definition_of(function)
    scale = definition.scale
    if "pass_at" in options:
        scale = _with_pass_mark(name, scale, as_numbers(options.pop("pass_at")))
    if exact and built_in and "exact" in options_of(function):
        options["exact"] = True
    check_parameters(source, function)
    options = check_options(source, function, options, folder)
    if definition.check:
        definition.check(**options)
    return BoundMetric(
        name, source, function, definition, options, scale, turn, takes_context(function), built_in
    )


def _with_pass_mark(name: str, scale: Scale, mark: Any) -> Scale:
    if mark is not None and (type(mark) not in (int, float) or not scale.holds(mark)):
        raise InputError(
            f"the pass_at of {name} is {mark!r}. Give a number in its range, {scale.range_text}, "
            "or null for no pass mark."
        )
    return scale.model_copy(update={"pass_at": None if mark is None else float(mark)})


def _identity(option: Any) -> Any:
    """What stands for an option in a fingerprint: the same wherever the suite's folder is."""
    if isinstance(option, Path):
        files = [option] if option.is_file() else sorted(option.rglob("*"))
        return {
            file.relative_to(option).as_posix(): content_hash(file.read_bytes())
            for file in files
            if file.is_file() and "__pycache__" not in file.parts
        }
    return code_fingerprint(option) if callable(option) else option
