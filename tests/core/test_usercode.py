import functools

import pytest

from fairtrial import InputError, evaluate
from fairtrial.core.usercode import code_fingerprint, load_function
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
