"""Read the samples of an eval as cases, with any responses that they store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from fairtrial.core.case import Case, is_chat
from fairtrial.core.errors import InputError, did_you_mean, errors_at
from fairtrial.formats.casevalues import build_case
from fairtrial.formats.cells import as_data, as_written
from fairtrial.formats.jsonstream import read_json_values
from fairtrial.formats.row import Row

T = TypeVar("T")
Json = dict[str, Any]

_RESPONSE = "_response"
_MEASURES = ("tokens_used", "response_time", "steps_taken", "efficiency_score")
# Names that mean something else in a case. A grader's prompt gets them through `sample`.
_TAKEN = ("id", "input", "ideal", "reference", "answer", "turns", "files", "metrics", "sample")


@dataclass(frozen=True, slots=True)
class Survey:
    """What a first pass over the samples found."""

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
    """Yield each row, converted. An `InputError` gets the row's place."""
    for line, value in read_json_values(path):
        place = f"{path}:{line}"
        if not isinstance(value, dict):
            raise InputError('a sample is an object. Write {"input": ..., "ideal": ...}.', place)
        with errors_at(place):
            yield convert(Row(place, value))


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
    """Return whether the file's first row is a sample with stored responses."""
    try:
        first = next(read_samples(path, lambda row: row.data), {})
    except InputError:
        return False
    return "ideal" in first and bool(responses_in(first))


def responses_in(data: Json, *, plain: bool = True) -> Json:
    """Return a row's responses by model. Without `plain`, only objects count as responses."""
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
    """Return an input as OpenAI Evals sends it, with any examples before the last message."""
    if isinstance(asked, str) and not shots:
        return [{"role": "system", "content": asked}]
    if shots and not is_chat(asked):
        raise InputError("few-shot examples need an input of chat messages. Write it as a list.")
    return [*asked[:-1], *shots, asked[-1]] if shots else asked


def sample_case(row: Row, asked: Any, folder: Path, found: Survey) -> Case:
    """Return a sample as a case. The ideal is kept as written, even if blank."""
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
    """Split a stored response into its answer and its measures."""
    if not isinstance(response, dict):
        return as_written(response), {}
    response = as_data(response)
    measures = {key: response.pop(key) for key in _MEASURES if key in response}
    if isinstance(ideal, dict):
        return response, measures
    if len(response) == 1:
        return as_written(*response.values()), measures
    return as_written(response.get("answer", response)), measures
