"""The JSON Schema of suite files."""

import json
from collections.abc import Iterator
from typing import Any

from fairtrial.formats.yamlvalues import Keys
from fairtrial.suite.model import Suite


def suite_schema() -> dict[str, Any]:
    schema = Suite.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_text() -> str:
    return json.dumps(suite_schema(), indent=2) + "\n"


def keys_at(path: Keys) -> list[str]:
    """Every key that the schema allows under this path."""
    schema = suite_schema()

    def alternatives(node: Any) -> Iterator[dict[str, Any]]:
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            yield from alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]])
        for choice in (*node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from alternatives(choice)
        yield node

    def child(node: dict[str, Any], step: str | int) -> Any:
        if isinstance(step, int):
            return node.get("items")
        return node.get("properties", {}).get(step) or node.get("additionalProperties")

    nodes = list(alternatives(schema))
    for step in path:
        nodes = [inner for node in nodes for inner in alternatives(child(node, step))]
    return list(dict.fromkeys(key for node in nodes for key in node.get("properties", ())))
