"""Find a judge's prompt, and fill it so that judged text cannot pass for anything else."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, encodable, fingerprint
from fairtrial.formats.prompts import Prompt, read_prompt
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import definition_of
from fairtrial.metrics.judging.overrides import BUILT_IN, check_overrides
from fairtrial.metrics.judging.schemas import item_name
from fairtrial.metrics.option_files import read_once

SYSTEM = "judging/system.md"
RETRY = "judging/retry.md"
PLAIN_RETRY = "judging/plain_retry.md"


class Items(tuple[Any, ...]):
    """Material that gets one verdict each, under tags whose numbers the reply must use."""


@dataclass(frozen=True, slots=True)
class Wording:
    system: str
    user: str
    judged: Sequence[str]


def find_prompt(ctx: EvalContext, given: str | Path | Prompt, source_file: str = "") -> Prompt:
    """The prompt that code in `source_file` means, or the user's replacement for a built-in."""
    if isinstance(given, Prompt):
        return given
    if isinstance(given, str) and not _names_a_file(given):
        return _from_text(given)
    path, built_in_name = _locate(
        given if isinstance(given, str) else given.absolute(), source_file
    )
    if built_in_name is None:
        return read_once(read_prompt, path)
    if ctx.prompts is not None:
        check_overrides(ctx.prompts)
        if (own := ctx.prompts / built_in_name).is_file():
            return read_once(read_prompt, own.absolute())
    return _read_built_in(path)


def prompt_fingerprint(function: Callable[..., Any], ctx: EvalContext) -> str:
    """Changes with the wording of any prompt that a metric declares, as `ctx` overrides it."""
    declared = definition_of(function).prompts
    if not declared:
        return ""
    names, source_file = (SYSTEM, RETRY, *declared), _file_of(function)
    return fingerprint([find_prompt(ctx, name, source_file).text for name in names])


def prompt_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The prompts that a metric declares; a built-in's, by the names that override them."""
    declared, source_file = definition_of(function).prompts, _file_of(function)
    if not Path(source_file).resolve().is_relative_to(BUILT_IN):
        return declared
    return tuple(
        _locate(name, source_file)[0].relative_to(BUILT_IN).as_posix() for name in declared
    )


def _file_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return code.co_filename if code else ""


def word(
    ctx: EvalContext,
    prompt: Prompt,
    schema: str,
    material: Mapping[str, Any],
    told: Mapping[str, Any],
) -> Wording:
    """The two messages. Only the material that the prompt names reaches the judge."""
    blocks = {
        name: _blocks(name, material[name])
        for name in sorted((prompt.variables | prompt.optional_variables) - told.keys())
        if name in material
    }
    texts = [text for named in blocks.values() for _, text in named]
    mark = _mark_absent_from(texts)
    filled = {
        name: "\n".join(f"<{tag}-{mark}>\n{text}\n</{tag}-{mark}>" for tag, text in named)
        for name, named in blocks.items()
    }
    system = find_prompt(ctx, SYSTEM).render({"mark": mark, "schema": schema})
    user = prompt.render({**filled, **told})
    return Wording(encodable(system.strip()), encodable(user.strip()), texts)


def _blocks(name: str, value: Any) -> list[tuple[str, str]]:
    """Each tag with its text. `None` has none, so that a prompt can say `{% if name %}`."""
    if value is None:
        return []
    if isinstance(value, Items):
        return [(item_name(index), as_text(part)) for index, part in enumerate(value)]
    if name != "answer" and value and isinstance(value, list | tuple):
        return [(f"{name}_{number}", as_text(part)) for number, part in enumerate(value, 1)]
    return [(name, as_text(value))]


def _mark_absent_from(texts: list[str]) -> str:
    """The same texts always get the same mark, so that their request is found in the cache."""
    mark = fingerprint(texts)[:6]
    while any(mark in text for text in texts):
        mark += fingerprint([mark, texts])[:2]
    return mark


def _names_a_file(given: str) -> bool:
    return given.lower().endswith(".md") and "\n" not in given and "{" not in given


@functools.lru_cache(maxsize=1024)
def _locate(given: str | Path, source_file: str) -> tuple[Path, Path | None]:
    """The file, and its name among the built-in prompts if it is one."""
    folders = [Path(source_file).parent, BUILT_IN] if isinstance(given, str) else [Path()]
    for folder in folders:
        if (path := (folder / given).resolve()).is_file():
            return path, path.relative_to(BUILT_IN) if path.is_relative_to(BUILT_IN) else None
    raise InputError(
        f'there is no prompt "{given}" in {folders[0].resolve()}. Put it there, or give its path.'
    )


@functools.cache
def _read_built_in(path: Path) -> Prompt:
    return read_prompt(path)


@functools.lru_cache(maxsize=256)
def _from_text(text: str) -> Prompt:
    return Prompt(text)
