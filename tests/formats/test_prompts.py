import pickle
import subprocess
import sys

import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.prompts import Prompt, load_prompt, read_prompt
from tests.support.casefiles import write

FILE = (
    "---\nname: triage\nversion: 1.10\nparams: {top_p: 0.80}\nowner: ana\n---\n\nQ: {{ input }}\n"
)


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_front_matter_is_read_and_left_out_of_the_text(tmp_path, encoding, ending):
    write(tmp_path / "p.md", FILE.replace("\n", ending).encode(encoding))
    prompt = load_prompt("p.md", tmp_path)
    assert (prompt.name, prompt.version, prompt.params) == ("triage", "1.10", {"top_p": 0.8})
    assert prompt.front_matter == {"owner": "ana"}
    assert prompt.render({"input": "why?"}) == "Q: why?"
    assert pickle.loads(pickle.dumps(prompt)) == prompt


def test_the_hash_follows_the_text_and_params_but_not_the_name():
    hashes = [Prompt("a").hash, Prompt("b").hash, Prompt("a", params={"seed": 1}).hash]
    assert len(set(hashes)) == 3
    assert Prompt("a", name="other").hash == hashes[0]


def test_case_text_is_never_rendered_or_escaped():
    text = "{{ 7 * 7 }} {% if %} <b>&"
    assert Prompt("{{ input }}").render({"input": text}) == text


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ x }}", '{"z": "Zürich", "items": [true, null]}'),
        ("{{ x | tojson }}", '{"z": "Zürich", "items": [true, null]}'),
        ("{{ x.items }}", "[true, null]"),
        ("{{ [{'a': true}, 'b'] | join('; ') }}", '{"a": true}; b'),
        ("{{ [x] | join(attribute='z') }}", "Zürich"),
        ("{{ [x] | map(attribute='z') }}", '["Zürich"]'),
        ("<{{ none }}{{ 'a' if false }}>", "<>"),
        ("{% for n in range(2) %}{{ n }}{% endfor %}", "01"),
    ],
)
def test_values_that_are_not_text_come_out_as_json(template, expected):
    assert Prompt(template).render({"x": {"z": "Zürich", "items": [True, None]}}) == expected


@pytest.mark.parametrize(
    ("template", "required", "optional"),
    [
        ("{{ a }} {{ b.c }}", "a b", ""),
        ("{{ a | default(b) }}", "b", "a"),
        ("{{ a | default('') }} {{ a }}", "a", ""),
        ("{{ a.b | default('') }}", "a", ""),
        ("{% if a is defined and a %}{{ a }}{{ b }}{% endif %}", "b", "a"),
        ("{% if a is not defined %}-{% else %}{{ a }}{% endif %}", "", "a"),
        ("{% if a is defined %}{% else %}{{ a }}{% endif %}", "a", ""),
        ("{% if a is defined or b %}{{ a }}{% endif %}", "a b", ""),
        ("{{ a if a is defined }}", "", "a"),
        ("{% set a = a | default(1) %}{{ a }}", "", "a"),
        ("{% for c in contexts %}{{ loop.index }} {{ c }}{% endfor %}", "contexts", ""),
        ("{{ namespace }} {{ range(2) }}", "namespace", ""),
    ],
)
def test_variables_are_those_that_a_case_must_supply(template, required, optional):
    prompt = Prompt(template)
    assert prompt.variables == set(required.split())
    assert prompt.optional_variables == set(optional.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("---\nname: a\n---\n\nfine\n{{ input }\n", "p.md:6: the template is not valid"),
        ("fine\n{{ input | nope }}", "p.md:2: .*nope"),
        ("---\nname: a\nname: b\n---\nx", "p.md:3: the key"),
        ("---\nname: a\nparams: 3\n---\nx", "p.md:3: `params` must be a mapping"),
        ("---\nname: a\nx", "p.md:1: the front matter is never closed"),
        ("---\nname: a\n---\n", "is empty"),
        ("a\n{% include 'b.md' %}", "p.md:2: a template cannot use other files"),
    ],
)
def test_a_broken_prompt_is_refused_when_it_is_loaded(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_prompt(write(tmp_path / "p.md", text))


@pytest.mark.parametrize(
    "expression",
    ["missing", "[missing]", "input.nope", "input.__class__", "input.tags.append(1)", "input.keys"],
)
def test_what_is_undefined_or_unsafe_is_an_error_at_its_line(tmp_path, expression):
    prompt = read_prompt(write(tmp_path / "p.md", "---\n---\nfine\n{{ " + expression + " }}"))
    with pytest.raises(InputError, match=r"p\.md:4: the template cannot be filled in"):
        prompt.render({"input": {"tags": []}})


def test_a_missing_file_is_never_taken_for_a_template(tmp_path):
    for given in ("v1.md", "my prompts/v1.md"):
        with pytest.raises(InputError, match="no such file"):
            load_prompt(given, tmp_path)
    assert load_prompt("Put {{ input }} in notes.md", tmp_path).path is None


def test_heavy_libraries_wait_until_they_are_needed():
    code = (
        "import sys, fairtrial.formats.prompts, fairtrial.formats.cases;"
        "print({'jinja2', 'openpyxl', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "braces", ["{context}", "{ context }", "{context.title}", "{context[0]}", "{context:>9}"]
)
def test_single_braces_around_a_field_are_refused_at_their_line(tmp_path, braces):
    path = write(tmp_path / "p.md", f"---\nname: p\n---\n{{{{ input }}}}\nUse {braces}.")
    with pytest.raises(InputError, match=r"p\.md:5: .*write \{\{ context \}\}"):
        read_prompt(path).refuse_single_braces({"context"})


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("{% raw %}{context}{% endraw %}", "{context}"),
        ("{% raw %}{# kept #}{% endraw %}", "{# kept #}"),
        ("{{context}}", "c"),
        ('{{ "{context}" }}', "{context}"),
        ('{"context": 1} {context: "a"}', '{"context": 1} {context: "a"}'),
        (r"\boxed{context} {other}", r"\boxed{context} {other}"),
    ],
)
def test_braces_that_are_meant_are_sent_without_complaint(text, sent):
    prompt = Prompt(text)
    prompt.refuse_single_braces({"context"})
    assert prompt.comment_notice() is None
    assert prompt.render({"context": "c"}) == sent
