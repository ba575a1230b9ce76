"""Find a judge's prompt, and fill it so that judged text cannot pass for anything else."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from fairtrial.core.errors import InputError, nearest
from fairtrial.core.jsontext import as_text, encodable, fingerprint
from fairtrial.formats.prompts import Prompt, read_prompt
from fairtrial.metrics.binding import read_once
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.metrics.judging.schemas import item_name

BUILT_IN = Path(__file__).resolve().parents[1]

_RUBRIC = "rivals/default_rubric.md"
_NOT_PROMPTS = ("readme", "thumbs.db", "desktop.ini")


def check_overrides(folder: Path) -> None:
    """Raise `InputError` unless every file in the folder can take a built-in prompt's place."""
    if not folder.is_dir():
        raise InputError(f"there is no folder of prompts at {folder}. Correct its path.")
    for name in _files_in(folder):
        if name not in _built_in_names():
            raise InputError(
                f'"{name}" in {folder} is not the name of a built-in prompt, so it would never '
                f"be used. {_fix(name)}"
            )
        own = read_once(read_prompt, (folder / name).absolute())
        built_in = _built_in(name)
        own.refuse_single_braces(built_in.variables | built_in.optional_variables)
        if unseen := _always_shown(name) - own.variables - own.optional_variables:
            raise InputError(
                f"this prompt never shows {{{{ {min(unseen)} }}}}, so the judge would decide "
                "without it. Add that.",
                str(folder / name),
            )


def _files_in(folder: Path) -> Iterator[str]:
    """Their relative names, less what editors, systems and people leave beside prompts."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not (name.lower().startswith((".", "#", *_NOT_PROMPTS)) or name.endswith("~")):
                yield Path(parent, name).relative_to(folder).as_posix()


@functools.cache
def _built_in_names() -> tuple[str, ...]:
    names = {path.relative_to(BUILT_IN).as_posix() for path in BUILT_IN.rglob("*.md")}
    return tuple(sorted(names - {_RUBRIC}))


@functools.cache
def _built_in(name: str) -> Prompt:
    return read_prompt(BUILT_IN / name)


def _always_shown(name: str) -> frozenset[str]:
    """The values that a built-in prompt shows under no condition."""
    prompt = _built_in(name)
    return prompt.variables - set(re.findall(r"{% if (\w+)", prompt.text))


def _fix(name: str) -> str:
    if name == _RUBRIC:
        return "Move it elsewhere, and name it in the option `rubric` of comparative."
    file_name = PurePosixPath(name).name
    meant = [known for known in _built_in_names() if known.endswith(f"/{file_name}")]
    if ("/" in name or not meant) and (near := nearest(name, meant or _built_in_names())):
        meant = [near]
    if meant:
        return "Did you mean " + " or ".join(f'"{known}"' for known in meant) + "?"
    return f"Move it elsewhere, or name it after a .md file under {BUILT_IN}."


SYSTEM = "judging/system.md"
RETRY = "judging/retry.md"
PLAIN_RETRY = "judging/plain_retry.md"


class Items(tuple[Any, ...]):
    """Material that gets one verdict each, under tags whose numbers the reply must use."""


@dataclass(frozen=True, slots=True)
class JudgePrompt:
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


def render_prompt(
    ctx: EvalContext,
    prompt: Prompt,
    schema: str,
    material: Mapping[str, Any],
    told: Mapping[str, Any],
) -> JudgePrompt:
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
    return JudgePrompt(encodable(system.strip()), encodable(user.strip()), texts)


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
