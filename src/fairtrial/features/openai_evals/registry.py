"""Read an eval from an OpenAI Evals registry, or from a JSON config that names its class."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from fairtrial.core.case import Case, is_chat
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.features.openai_evals.model import is_spec
from fairtrial.formats.casevalues import build_case
from fairtrial.formats.cells import as_data, as_written
from fairtrial.formats.jsonstream import read_json_values
from fairtrial.formats.row import Row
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
        """Where its `data/` and `modelgraded/` may be."""
        return (self.registry, self.folder) if self.registry else (self.folder,)

    def data_file(self, argument: str) -> Path:
        """The file that an argument names: as it is given, or under the registry's `data/`."""
        given = self.args.get(argument)
        if not isinstance(given, str):
            raise InputError(f'{self.name} needs "{argument}" among its args. Add it.', self.place)
        tried = [place / given for root in self._roots for place in (root / "data", root)]
        tried.append(Path(given))
        if found := next((path for path in tried if path.is_file()), None):
            return found
        raise InputError(f'there is no file {tried[0]}. Correct "{argument}".', self.place)

    def grader_spec(self) -> tuple[dict[str, Any], str]:
        """The `modelgraded_spec` and its place: from this registry, or an installed `evals`."""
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
    """The eval of that name, or the file's only one."""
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
    """The key that a chain of aliases ends at."""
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
    """Found without importing the package, which wants an API key and much else."""
    package = importlib.util.find_spec("evals")
    for folder in (package and package.submodule_search_locations) or ():
        yield Path(folder) / "registry"


T = TypeVar("T")
Json = dict[str, Any]

_RESPONSE = "_response"
_MEASURES = ("tokens_used", "response_time", "steps_taken", "efficiency_score")
# Names that mean something else in a case. A grader's prompt gets them through `sample`.
_TAKEN = ("id", "input", "ideal", "reference", "answer", "turns", "files", "metrics", "sample")


@dataclass(frozen=True, slots=True)
class Survey:
    """What a pass over the rows found."""

    responders: tuple[str, ...]
    """The models whose responses the rows hold."""
    in_every_row: frozenset[str]
    has_ids: bool
    """Every row has an id of its own."""
    has_objects: bool
    """Some ideal is an object."""
    only_objects: bool


@dataclass(frozen=True, slots=True)
class SampleStream:
    """Streams the file each time, so that a suite can be run twice."""

    read: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.read()


def read_samples(path: Path, convert: Callable[[Row], T]) -> Iterator[T]:
    """Each row, converted. An `InputError` gets the row's place."""
    for line, value in read_json_values(path):
        place = f"{path}:{line}"
        if not isinstance(value, dict):
            raise InputError('a sample is an object. Write {"input": ..., "ideal": ...}.', place)
        try:
            yield convert(Row(place, value))
        except InputError as error:
            raise error.at(place) from None


def survey(path: Path, *, plain_responses: bool) -> Survey:
    responders: dict[str, None] = {}
    ids, count, objects = set(), 0, 0
    common: set[str] | None = None
    for data in read_samples(path, lambda row: row.data):
        count += 1
        objects += isinstance(data.get("ideal"), dict)
        responders |= dict.fromkeys(responses_in(data, plain=plain_responses))
        common = set(data) if common is None else common & data.keys()
        if type(data.get("id")) in (str, int) and str(data["id"]).strip():
            ids.add(str(data["id"]).strip())
    if common is None:
        raise InputError("there are no samples in this file. Add some.", str(path))
    return Survey(
        tuple(responders), frozenset(common), len(ids) == count, objects > 0, objects == count
    )


def holds_responses(path: Path) -> bool:
    """Whether it is a file of samples that starts with one that has stored responses."""
    try:
        first = next(read_samples(path, lambda row: row.data), {})
    except InputError:
        return False
    return "ideal" in first and bool(responses_in(first))


def responses_in(data: Json, *, plain: bool = True) -> Json:
    """By model. Without `plain`, only an object is a response, and text is an ordinary field."""
    return {
        key.removesuffix(_RESPONSE): value
        for key, value in data.items()
        if key.endswith(_RESPONSE)
        and key != _RESPONSE
        and (isinstance(value, dict) or (plain and value is not None))
    }


def few_shot_messages(path: Path, count: int) -> list[Json]:
    def messages(row: Row) -> Any:
        if not is_chat(row.data.get("sample")):
            raise InputError('a few-shot row is {"sample": [chat messages]}. Correct it.')
        return row.data["sample"]

    return [message for shot in islice(read_samples(path, messages), count) for message in shot]


def required(row: Row, key: str) -> Any:
    if (value := row.data.get(key)) is None or value == []:
        raise InputError(f'this sample has no "{key}".{did_you_mean(key, row.data.keys() - {key})}')
    return value


def as_sent(asked: Any, shots: list[Json]) -> Any:
    """An input as OpenAI Evals sends it: text as a system message, examples before the last."""
    if isinstance(asked, str) and not shots:
        return [{"role": "system", "content": asked}]
    if shots and not is_chat(asked):
        raise InputError("few-shot examples need an input of chat messages. Write it as a list.")
    return [*asked[:-1], *shots, asked[-1]] if shots else asked


def sample_case(row: Row, asked: Any, folder: Path, found: Survey) -> Case:
    """The case that asks this. The ideal is kept as written, even a blank one."""
    responses = {name + _RESPONSE for name in found.responders}
    values = {key: each for key, each in row.data.items() if key not in (*_TAKEN, *responses)}
    if not isinstance(values.get("metadata", {}), dict):
        values["metadata"] = {"metadata": values["metadata"]}
    if "tags" in values.get("metadata", {}):
        values.setdefault("tags", values["metadata"]["tags"])
    if found.has_ids:
        values["id"] = row.data["id"]
    case = build_case(values | {"input": asked}, row, folder)
    ideal = row.data.get("ideal")
    reference = [*map(as_written, ideal)] if isinstance(ideal, list) else as_written(ideal)
    return case.model_copy(update={"reference": reference})


def split_response(response: Any, ideal: Any) -> tuple[Any, Json]:
    """A stored response's answer, and its measures. Against text, a lone field is the answer."""
    if not isinstance(response, dict):
        return as_written(response), {}
    response = as_data(response)
    measures = {key: response.pop(key) for key in _MEASURES if key in response}
    if isinstance(ideal, dict):
        return response, measures
    if len(response) == 1:
        return as_written(*response.values()), measures
    return as_written(response.get("answer", response)), measures
