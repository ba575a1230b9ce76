"""Validate the manifests in an answer against Kubernetes' own schemas, offline."""

import json
import re
import textwrap
from typing import Any

import yaml

from fairtrial import InputError, Reading, metric
from fairtrial.metrics import not_applicable

_CODE_BLOCK = re.compile(r"^[ \t]*```(\w*)[^\n]*\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_PLAIN_GROUPS = {"", "apps", "autoscaling", "batch", "policy"}
# Other groups under k8s.io, such as the Gateway API's, are custom resources.
_DOTTED_GROUP = re.compile(
    r"(admissionregistration|apiextensions|apiregistration|authentication|authorization"
    r"|certificates|coordination|discovery|events|flowcontrol\.apiserver|networking|node"
    r"|rbac\.authorization|resource|scheduling|storage)\.k8s\.io"
)


def _check_setup(*, version: str = "1.33") -> None:
    try:
        from kubernetes_validate.utils import all_versions, major_minor
    except ImportError:
        raise InputError('valid_manifests needs an extra: pip install ".[kubernetes]"') from None
    if version not in (known := [major_minor(each) for each in all_versions()]):
        raise InputError(f"there are no schemas for {version}. Use one of {', '.join(known)}.")


@metric(needs=("answer",), check=_check_setup)
def valid_manifests(item: dict[str, Any], *, version: str = "1.33") -> float | None:
    """Whether every built-in resource in the answer fits its schema, with no unknown key.

    Custom resources have no schema here, so it does not apply to an answer of only those.
    """
    try:
        resources = _resources_in(item["answer"])
    except yaml.YAMLError as error:
        return Reading(0, f"it is not valid YAML: {' '.join(str(error).split())}")
    if not resources:
        return Reading(0, "the answer holds no manifest")
    built_in = [resource for resource in resources if not _is_custom(resource)]
    if not built_in:
        return not_applicable("it holds only custom resources")
    if faults := [fault for each in built_in if (fault := _fault_in(each, version))]:
        return Reading(0, "; ".join(faults))
    return Reading(1, f"{len(built_in)} valid, {len(resources) - len(built_in)} custom")


def _resources_in(answer: Any) -> list[Any]:
    """Those in the code blocks of YAML or JSON; with no code block, in the whole answer."""
    text = answer if isinstance(answer, str) else json.dumps(answer)
    blocks = [
        textwrap.dedent(code)
        for language, code in _CODE_BLOCK.findall(text) or [("yaml", text)]
        if language.lower() in ("yaml", "yml", "json") or (not language and "apiVersion" in code)
    ]
    resources = []
    for document in (each for block in blocks for each in yaml.safe_load_all(block)):
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        listed = document.get("items") if is_list else document
        resources += listed if isinstance(listed, list) else [listed]
    return [resource for resource in resources if resource is not None]


def _group_of(resource: dict[str, Any]) -> str:
    return str(resource.get("apiVersion")).rpartition("/")[0]


def _is_custom(resource: Any) -> bool:
    """Told by its group: a misspelt kind or a retired version has no schema either, and fails."""
    group = _group_of(resource) if isinstance(resource, dict) else ""
    return "." in group and not _DOTTED_GROUP.fullmatch(group)


def _fault_in(resource: Any, version: str) -> str | None:
    from kubernetes_validate.utils import SchemaNotFoundError, ValidationError, validate

    if not isinstance(resource, dict) or not {"apiVersion", "kind"} <= resource.keys():
        return "a document is not a manifest: it needs an apiVersion and a kind"
    kind, api, group = str(resource["kind"]), str(resource["apiVersion"]), _group_of(resource)
    unserved = f"Kubernetes {version} has no {kind} in {api}"
    if not (group in _PLAIN_GROUPS or "." in group) or not re.fullmatch(r"\w{1,60}", kind):
        return unserved
    try:
        # Only the strict schemas notice a misspelt key.
        validate(resource | {"kind": kind, "apiVersion": api}, version, strict=True)
    except SchemaNotFoundError:
        return unserved
    except ValidationError as error:
        return f"{kind} {'.'.join(map(str, error.path))}".rstrip() + f": {error.message}"
    return None
