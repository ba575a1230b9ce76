"""Read an eval from an OpenAI Evals registry, or from a JSON config that names its class."""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.features.openai_evals.model import is_spec
from fairtrial.formats.text import read_text
from fairtrial.formats.yaml import Document, read_yaml

_CONFIG_KEYS = ("eval_name", "eval_spec", "completion_fns", "judge", "description")


@dataclass(frozen=True, slots=True)
class Eval:
    name: str
    cls: str
    args: dict[str, Any]
    place: str
    folder: Path
    """That of the file which names it."""
    registry: Path | None = None
    """The root of its registry; `None` for a JSON config or a bare file of samples."""
    description: str | None = None
    models: tuple[str, ...] = ()
    judge: Any = None

    @property
    def _roots(self) -> tuple[Path, ...]:
        """The folders that may hold the eval's `data/` and `modelgraded/`."""
        return (self.registry, self.folder) if self.registry else (self.folder,)

    def data_file(self, argument: str) -> Path:
        """Find the file that an argument names, as given or under the registry's `data/`."""
        given = self.args.get(argument)
        if not isinstance(given, str):
            raise InputError(f'{self.name} needs "{argument}" among its args. Add it.', self.place)
        tried = [place / given for root in self._roots for place in (root / "data", root)]
        tried.append(Path(given))
        if found := next((path for path in tried if path.is_file()), None):
            return found
        raise InputError(f'there is no file {tried[0]}. Correct "{argument}".', self.place)

    def grader_spec(self) -> tuple[dict[str, Any], str]:
        """Return the grader's spec and its place, from this registry or an installed `evals`."""
        name = str(self.args.get("modelgraded_spec") or "")
        if not name:
            raise InputError(f'{self.name} needs "modelgraded_spec". Add it.', self.place)
        for folder in (*self._roots, *_installed_registries()):
            for path in sorted((folder / "modelgraded").glob("*.yaml")):
                document = read_yaml(path) if name in read_text(path) else None
                if document and isinstance(document.value, dict) and name in document.value:
                    found = _resolved(document, name)
                    return document.value[found], document.place(found)
        raise InputError(
            f'the grader "{name}" is in no file of {self._roots[0] / "modelgraded"}. Put its file '
            "there. OpenAI's own come with its package: pip install --no-deps evals",
            self.place,
        )


def registry_eval(document: Document, path: Path, name: str | None) -> Eval:
    """Return the eval with this name, or the file's only eval."""
    entries = document.value
    if name is None:
        aliases = {key: _alias_in(entry) for key, entry in entries.items() if _alias_in(entry)}
        names = [key for key in aliases or entries if key not in aliases.values()] or [*aliases]
        if len(names) > 1:
            raise InputError(
                f"this file has several evals: {', '.join(names)}. "
                f"Name one, as in {path}:{names[0]}",
                str(path),
            )
        name = names[0]
    elif name not in entries:
        hint = did_you_mean(name, entries) or f" It has {', '.join(entries)}."
        raise InputError(f'this file has no eval "{name}".{hint}', str(path))
    found = _resolved(document, name)
    about = entries[name].get("description") if isinstance(entries[name], dict) else None
    # A registry's root is above `evals/`; a file that stands alone has its data beside it.
    above = path.absolute().parent.parent if path.parent.name in ("", "..") else path.parent.parent
    return Eval(
        name,
        *_class_and_args(entries[found], document.place(found)),
        place=document.place(found),
        folder=path.parent,
        registry=above,
        description=about and str(about),
    )


def config_eval(document: Document, path: Path) -> Eval:
    config = document.value
    for key in config.keys() - _CONFIG_KEYS:
        hint = did_you_mean(key, _CONFIG_KEYS) or f" The keys here are {', '.join(_CONFIG_KEYS)}."
        raise InputError(f'unknown key "{key}".{hint}', document.place(key))
    models = config.get("completion_fns") or []
    models = [models] if isinstance(models, str) else models
    if not isinstance(models, list) or not all(
        model and isinstance(model, str) for model in models
    ):
        raise InputError(
            '"completion_fns" must list models. Write ["openai/gpt-6.1-sol"], say.',
            document.place("completion_fns"),
        )
    place = document.place("eval_spec")
    return Eval(
        str(config.get("eval_name") or path.stem),
        *_class_and_args(config.get("eval_spec"), place),
        place=place,
        folder=path.parent,
        description=config.get("description"),
        models=tuple(models),
        judge=config.get("judge"),
    )


def _class_and_args(entry: Any, place: str) -> tuple[str, dict[str, Any]]:
    if not is_spec(entry) or not isinstance(entry.get("args") or {}, dict):
        raise InputError('an eval needs a "class", and "args" with names. Add them.', place)
    return entry.get("class", entry.get("cls")), entry.get("args") or {}


def _alias_in(entry: Any) -> str | None:
    target = entry.get("id") if isinstance(entry, dict) else entry
    return target if isinstance(target, str) else None


def _resolved(document: Document, name: str) -> str:
    """Follow a chain of aliases, and return the last key."""
    entries, seen = document.value, {name}
    while target := _alias_in(entries[name]):
        if target not in entries or target in seen:
            problem = "leads back to it" if target in seen else "is not in this file"
            raise InputError(
                f'"{name}" stands for "{target}", which {problem}. Correct its id.',
                document.place(name),
            )
        seen.add(name := target)
    if not isinstance(entries[name], dict):
        raise InputError(f'"{name}" must be keys with values.', document.place(name))
    return name


def _installed_registries() -> Iterator[Path]:
    """Yield the registries of `evals` without importing it, which would need an API key."""
    package = importlib.util.find_spec("evals")
    for folder in (package and package.submodule_search_locations) or ():
        yield Path(folder) / "registry"
