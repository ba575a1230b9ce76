"""Read a retriever's results, in any store's or framework's shape, as texts and their names."""

import re
from collections.abc import Iterator, Mapping
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple

from fairtrial.core.jsontext import as_text, plain

_TEXT = ("page_content", "text", "content", "chunk", "chunk_text", "passage", "document", "body")
_NAMES = (
    *("source_id", "doc_id", "source", "file_name", "filename", "file_path", "file", "path", "url"),
    *("id", "_id", "id_", "chunk_id", "document_id", "ref_doc_id", "name", "title"),
)
# Where a result keeps the rest of its fields, and where a store's reply keeps its results.
_INNER = (
    *("node", "document", "doc", "chunk", "metadata", "meta", "payload", "_source", "properties"),
    *("entity", "fields"),
)
_LISTS = (
    *("documents", "docs", "results", "matches", "points", "hits", "objects", "source_nodes"),
    *("chunks", "contexts", "passages", "data"),
)
_MOST_WORDS_IN_A_NAME = 3


class Document(NamedTuple):
    text: str
    names: dict[str, str]
    """Each thing that the document is known by, such as its `id` and its `source`."""


def keys_for_metrics(documents: list[Document]) -> dict[str, Any]:
    """Return `contexts` and, if every document has a name, `retrieved`, both in the given order.

    Scores are left out, since many stores give a distance under that name.
    """
    keys: dict[str, Any] = {"contexts": list(dict.fromkeys(each.text for each in documents))}
    if all(each.names for each in documents):
        keys["retrieved"] = [_entry(each.names) for each in documents]
    return keys


def _entry(names: dict[str, str]) -> Any:
    first = next(iter(names.values()))
    return first if len(set(names.values())) == 1 else {"source_id": first, "names": names}


def documents_in(result: Any) -> list[Document]:
    """Return the documents in what a retriever returned, best first."""
    if result is None or (isinstance(result, str) and not result.strip()):
        return []
    if hasattr(result, "iterrows"):
        result = result.to_dict("records")
    elif hasattr(result, "tolist"):
        result = result.tolist()
    if isinstance(_get(result, "ids"), list) and (texts := _get(result, "documents")) is not None:
        return list(_columns(result, texts))
    if not isinstance(result, str) and _text_of(result) is None:
        for key in _LISTS:
            if isinstance(inner := _get(result, key), list | tuple | Mapping):
                return documents_in(inner)
    if isinstance(result, Mapping) and _text_of(result) is None and not _names_of(result):
        return [_document(pair) for pair in result.items()]
    if not isinstance(result, list | tuple | set | frozenset):
        return [_document(result)]
    lists = [each for each in result if isinstance(each, list)]
    if isinstance(result, tuple) and lists:  # Such as `(documents, scores)`.
        lists = [each for each in lists if not any(isinstance(one, float) for one in each)]
        if len(lists) == 2 and len(lists[0]) == len(lists[1]):
            return [_document(pair) for pair in zip(*lists, strict=True)]
        return documents_in(lists[0] if lists else None)
    return [found for each in result for found in _in_list(each)]


def _in_list(entry: Any) -> list[Document]:
    """Return an entry's document, or its documents if there is a list for each query."""
    is_pair = isinstance(entry, list) and any(isinstance(each, Number) for each in entry)
    return documents_in(entry) if isinstance(entry, list) and not is_pair else [_document(entry)]


def _columns(result: Any, texts: list[Any]) -> Iterator[Document]:
    """Yield the documents of Chroma's reply, which has a column for each field."""

    def flat(column: list[Any]) -> list[Any]:
        return [one for each in column for one in (each if isinstance(each, list) else [each])]

    ids, more = flat(_get(result, "ids")), flat(_get(result, "metadatas") or [])
    for index, (name, text) in enumerate(zip(ids, flat(texts), strict=False)):
        yield _document({"id": name, "text": text, "metadata": more[index] if more else None})


def _document(entry: Any) -> Document:
    if isinstance(entry, str | int | PurePath):
        text = str(entry)
        is_name = 0 < len(text.split()) <= _MOST_WORDS_IN_A_NAME
        return Document(text, _with_file_name({"id": text}) if is_name else {})
    if (found := _text_of(entry)) is not None or not isinstance(entry, list | tuple):
        names = _names_of(entry)
        return Document(as_text(plain(entry)) if found is None else found, names)
    # A row such as `(document, score)` or `(id, text, score)`, in which the longest is the text.
    parts = [_document(each) for each in entry if not isinstance(each, Number)]
    if not parts:
        return _document(next((each for each in entry if isinstance(each, int)), ""))
    longest = max(parts, key=lambda part: len(part.text))
    others = (part.names for part in parts if part is not longest and part.names)
    return Document(longest.text, next(others, longest.names))


def _layers(entry: Any, depth: int = 2) -> Iterator[Any]:
    yield entry
    for key in _INNER if depth else ():
        if (inner := _get(entry, key)) is not None and not isinstance(inner, str):
            yield from _layers(inner, depth - 1)


def _text_of(entry: Any) -> str | None:
    for value in (_get(layer, key) for layer in _layers(entry) for key in _TEXT):
        if isinstance(value, str):
            return value
        # OpenAI's vector stores give a list of parts.
        if isinstance(value, list) and value and all(_get(part, "text") for part in value):
            return "\n".join(str(_get(part, "text")) for part in value)
    return None


def _names_of(entry: Any) -> dict[str, str]:
    layers, names = list(_layers(entry)), dict[str, str]()
    for key in _NAMES:
        for value in (_get(layer, key) for layer in layers):
            if isinstance(value, str | int | PurePath) and str(value) not in ("", names.get(key)):
                names[f"metadata.{key}" if key in names else key] = str(value)
    return _with_file_name(names)


def _with_file_name(names: dict[str, str]) -> dict[str, str]:
    """Add the last part of a path, since cases seldom say where the files were loaded from."""
    files = (re.search(r"[/\\]([^/\\]+\.\w{1,5})$", name) for name in names.values())
    found = next(filter(None, files), None)
    return names | {"base_name": found[1]} if found else names


def _get(entry: Any, key: str) -> Any:
    """Return a mapping's item or an object's attribute, or `None` if it has none."""
    try:
        if hasattr(entry, "keys") and key in entry.keys():  # noqa: SIM118 (a SQLite row has no `in`)
            return entry[key]
        value = getattr(entry, key, None)
    except Exception:  # Such as a property that only some kinds of result have.
        return None
    return None if callable(value) else value
