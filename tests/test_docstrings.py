"""Every public name has a docstring, which describes its arguments and has a working example."""

import asyncio
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import fairtrial
from fairtrial.formats.yaml import parse_yaml
from fairtrial.metrics.binding import bind, options_of
from fairtrial.metrics.catalog import all_metrics, built_in_name
from tests.support.provider import Provider
from tests.support.surface import MADE_BY_USERS, MEMBERS, python_names

# What the provider answers in these examples. In the others it echoes, or adds up "A + B".
REPLIES = {
    "run_judge": {"reason": "It names the city.", "addresses_question": 1},
}

METRICS = {name: function for name, function in all_metrics().items() if built_in_name(function)}


def public_names():
    """Yield every public function, class, method and property, but for the built-in metrics."""
    for module, names in python_names().items():
        for name in names:
            member = getattr(importlib.import_module(module), name)
            is_defined_here = inspect.isfunction(member) or inspect.isclass(member)
            if is_defined_here and member not in METRICS.values():
                yield name, member
    for owner, names in MEMBERS.items():
        for name in names.split():
            member = inspect.getattr_static(owner, name, None)
            if inspect.isfunction(member) or isinstance(member, property):
                yield f"{owner.__name__}.{name}", member


# A schema's docstring would be sent to the judge, so these have none.
SCHEMAS = ("Rated", "Reasoned", "YesOrNo")
PUBLIC = {name: member for name, member in public_names() if name not in SCHEMAS}
CALLED = [
    name
    for name, member in PUBLIC.items()
    if (inspect.isfunction(member) and not name.endswith(".aclose"))
    or (name in MADE_BY_USERS and "__dataclass_fields__" not in vars(member))
]


def section(member, title):
    """Return the indented lines under a heading of a docstring."""
    found = re.search(rf"(?m)^{title}:\n((?: {{4}}.*\n?|\n)+)", inspect.getdoc(member) or "")
    return found[1] if found else ""


def described_arguments(member):
    return set(re.findall(r"(?m)^ {4}(\w+): \S", section(member, "Args")))


@pytest.mark.parametrize("name", PUBLIC | METRICS)
def test_a_public_name_has_a_docstring_that_opens_on_a_sentence(name):
    member = (PUBLIC | METRICS)[name]

    assert inspect.cleandoc(member.__doc__ or "").partition("\n\n")[0].endswith(".")


@pytest.mark.parametrize("name", CALLED)
def test_a_public_function_describes_each_of_its_arguments(name):
    parameters = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}

    assert described_arguments(PUBLIC[name]) == parameters


@pytest.mark.parametrize("name", CALLED)
def test_a_public_functions_example_runs(name, project, monkeypatch):
    text = section(PUBLIC[name], "Example")
    # An example may leave out the imports of these, and of the name that it shows.
    imported = {"fairtrial": fairtrial, "asyncio": asyncio, "Path": Path, name: PUBLIC[name]}
    example = doctest.DocTestParser().get_doctest(text, imported, name, None, None)
    failures = []
    assert name.rpartition(".")[2] in text
    for module, names in re.findall(r">>> from (fairtrial\S*) import (.*)", text):
        assert set(names.split(", ")) <= set(python_names()[module])

    with Provider(reply=REPLIES.get(name)) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OLLAMA_HOST", provider.root)
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        result = runner.run(example, out=failures.append)

    assert result.attempted
    assert not result.failed, "".join(failures)


@pytest.mark.parametrize("name", METRICS)
def test_a_built_in_metric_describes_each_of_its_options(name):
    assert described_arguments(METRICS[name]) == set(options_of(METRICS[name]))


@pytest.mark.parametrize("name", METRICS)
def test_a_built_in_metrics_example_is_a_line_of_a_suite_that_binds(name, project):
    (line,) = section(METRICS[name], "Example").splitlines()
    (listing,) = parse_yaml(line.strip(), "example").value["metrics"]

    assert bind(listing, project).function is METRICS[name]
