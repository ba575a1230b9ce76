import functools
import importlib
import sys

import pytest

from fairtrial import InputError, evaluate
from fairtrial.core.usercode import code_fingerprint, load_function, load_object
from tests.support.cli import write

CASES = [{"input": "q", "reference": "right"}]
VARIANTS = {name: {"function": f"{name}/app.py:answer"} for name in ("v1", "v2")}


def two_versions(project, app):
    for name, answer in (("v1", "right"), ("v2", "wrong")):
        write(project, {f"{name}/app.py": app, f"{name}/sibling.py": f"ANSWER = '{answer}'"})


def test_variants_in_two_folders_each_get_their_own_modules(project):
    two_versions(project, "from sibling import ANSWER\ndef answer(question): return ANSWER")

    run = evaluate(CASES, variants=VARIANTS, metrics=["exact"])

    assert [own.metrics["exact"].value for own in run.variants.values()] == [1, 0]


def test_an_import_that_could_get_the_other_variants_module_is_refused(project):
    two_versions(project, "def answer(question):\n    import sibling\n    return sibling.ANSWER")

    with pytest.raises(InputError, match=r'v1/app.py:2: two variants each have a module "sibling"'):
        evaluate(CASES, variants=VARIANTS, metrics=["exact"])


CHECKS = """
LIMIT = 5
UNUSED = 1

def length(text):
    return len(text)

def short(item):
    return length(item["answer"]) < LIMIT

def target(question):
    return "yes"
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [("= 5", "= 50", True), ("len(", "id(", True), ("= 1", "= 22", False), ("yes", "no", False)],
)
def test_a_fingerprint_follows_what_the_function_uses_from_its_file(project, old, new, changes):
    def fingerprint_of(source):
        write(project, {"limits.py": source})
        return code_fingerprint(load_function("limits.py:short", project))

    assert (fingerprint_of(CHECKS) != fingerprint_of(CHECKS.replace(old, new))) == changes


def fixed(question, text):
    return text


def test_a_target_whose_state_is_unseen_cannot_be_cached(project):
    class Bot:
        def __call__(self, question):
            return "right"

    def value(function):
        return (
            evaluate(CASES, {"function": function, "cache": True}, ["exact"]).metrics["exact"].value
        )

    assert [value(functools.partial(fixed, text=text)) for text in ("right", "wrong")] == [1, 0]
    with pytest.raises(InputError, match="cache: true"):
        value(Bot())


def answers(variants):
    run = evaluate(CASES, variants=variants, metrics=["exact"])
    return [own.metrics["exact"].value for own in run.variants.values()]


def package(name, imports, *, init=True, answer="right"):
    files = {
        f"{name}/bot.py": f"{imports}\ndef answer(question): return ANSWER",
        f"{name}/facts.py": f"ANSWER = '{answer}'",
        # A package's modules must not take the place of the standard library's.
        f"{name}/colorsys.py": "raise SystemExit",
    }
    return files | ({f"{name}/__init__.py": ""} if init else {})


@pytest.mark.parametrize("named", ["src/shop/bot.py:answer", "shop.bot:answer"])
@pytest.mark.parametrize("init", [True, False])
@pytest.mark.parametrize("source", [".facts", "shop.facts"])
def test_a_package_under_src_loads(project, named, init, source):
    sys.modules.pop("colorsys", None)
    write(project, package("src/shop", f"import colorsys\nfrom {source} import ANSWER", init=init))

    assert answers({"a": {"function": named}}) == [1]


@pytest.mark.parametrize(
    ("imports", "more"),
    [
        ("from src.shop.facts import ANSWER", {}),
        ("from .facts import ANSWER", {"src/__init__.py": ""}),
        ("from ..common import ANSWER", {"src/common.py": "ANSWER = 'right'"}),
        ("from common import ANSWER", {"src/common.py": "ANSWER = 'right'"}),
        ("from settings import ANSWER", {"settings.py": "ANSWER = 'right'"}),
        ("from facts import ANSWER", {}),
        (
            "try:\n from .old import ANSWER\nexcept ImportError:\n from old import ANSWER",
            {"src/shop/old.py": "from facts import ANSWER"},
        ),
    ],
)
def test_a_package_may_import_as_it_does_when_run_from_its_root(project, imports, more):
    write(project, package("src/shop", imports) | more)

    assert answers({"a": {"function": "src/shop/bot.py:answer"}}) == [1]


@pytest.mark.parametrize("named", ["shop.bot", "../src/shop/bot.py", "adapter.py"])
def test_a_suite_in_a_folder_of_its_own_finds_the_projects_package(project, named):
    write(project, package("src/shop", "from .facts import ANSWER"))
    write(project, {"pyproject.toml": "", "evals/adapter.py": "from shop.bot import answer"})

    assert load_function(f"{named}:answer", project / "evals")("q") == "right"


def test_a_file_that_its_package_imports_is_run_once(project):
    write(project, package("src/shop", "from . import facts\nANSWER = object()"))
    write(project, {"src/shop/__init__.py": "from .bot import answer"})

    by_file = load_function("src/shop/bot.py:answer", project)

    assert by_file is load_function("shop:answer", project)
    assert by_file is load_function("src/shop/__init__.py:answer", project)


@pytest.mark.parametrize("name", ["json", "click"])
def test_a_package_with_a_librarys_name_leaves_the_library_alone(project, name):
    library = importlib.import_module(name)
    write(project, package(f"src/{name}", "from .facts import ANSWER"))

    assert load_function(f"src/{name}/bot.py:answer", project)("q") == "right"
    assert sys.modules[name] is library


@pytest.mark.parametrize("init", [True, False])
def test_two_copies_of_a_package_each_keep_their_own_modules(project, init):
    for name, answer in (("v1", "right"), ("v2", "wrong")):
        imports = "from shop.facts import ANSWER"
        write(project, package(f"{name}/src/shop", imports, init=init, answer=answer))
    variants = {name: {"function": f"{name}/src/shop/bot.py:answer"} for name in ("v1", "v2")}

    assert answers(variants) == answers(variants) == [1, 0]
    assert load_object("v1/src/shop/facts.py:ANSWER", project) == "right"


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
