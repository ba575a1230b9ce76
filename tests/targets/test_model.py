import base64

import pytest

from fairtrial.core.case import Case
from fairtrial.core.errors import AccessDenied, InputError
from fairtrial.core.usage import Usage
from tests.support.agents.playing import PNG, model, opened, played, scenario, with_image
from tests.support.provider import Fault, Raw


def sent(provider, index=-1):
    return [(m["role"], m["content"]) for m in provider.requests[index].body["messages"]]


async def test_the_input_is_the_user_message_and_the_call_is_traced(provider):
    trace = await played(model(provider), "2 + 3")
    assert sent(provider) == [("user", "2 + 3")]
    assert [step.kind for step in trace.steps] == ["message", "model_call", "message"]
    assert (trace.answer, trace.model_calls[0].stop) == ("5", "done")
    assert trace.usage == Usage(input_tokens=3, output_tokens=1)
    assert trace.captured == ("message", "model_call", "tool_call")
    assert "tools" not in provider.requests[0].body


async def test_templates_see_the_cases_fields_and_never_render_them(provider):
    settings = model(provider, system="Be {{ tone }}.", prompt="{{ question }}|{{ input }}")
    await played(settings, Case(input="{{ 7*7 }}", fields={"tone": "brief"}))
    assert sent(provider) == [("system", "Be brief."), ("user", "{{ 7*7 }}|{{ 7*7 }}")]
    assert opened(settings).reads == {"input", "question", "tone"}


async def test_an_object_is_sent_as_json_or_through_the_prompt(provider):
    case = Case(input={"city": "Zürich"})
    await played(model(provider), case)
    await played(model(provider, prompt="In {{ input.city }}?"), case)
    assert [request.prompt for request in provider.requests] == ['{"city": "Zürich"}', "In Zürich?"]


async def test_the_prompt_rewrites_only_the_last_user_message_of_a_chat(provider):
    said = [("user", "a"), ("assistant", "b"), ("user", "c")]
    case = Case(input=[{"role": role, "content": text} for role, text in said])
    await played(model(provider, system="S", prompt="Q: {{ input }}"), case)
    assert sent(provider) == [("system", "S"), *said[:2], ("user", "Q: c")]


async def test_an_empty_reply_is_not_mistaken_for_an_earlier_one(provider):
    provider.script("", "first", "", "third")
    said = [("user", "a"), ("assistant", "example"), ("user", "c")]
    case = Case(input=[{"role": role, "content": text} for role, text in said])
    assert (await played(model(provider), case)).answer == ""
    assert (await played(model(provider), scenario("a", "b", "c"))).through_turn(2).answer == ""


@pytest.mark.parametrize("prompt", [None, "{{ input }}"])
async def test_images_reach_the_model(provider, prompt):
    trace = await played(model(provider, prompt=prompt), with_image("What?"))
    assert base64.b64encode(PNG).decode() in str(sent(provider))
    assert provider.requests[0].prompt == "What?"
    assert list(trace.blobs.values()) == [PNG]


async def test_the_variants_params_go_over_the_front_matters(provider, tmp_path):
    front = "---\nparams: {temperature: 0.5, seed: 1}\n---\n"
    (tmp_path / "p.md").write_text(front + "{{ input }}")
    await played(model(provider, prompt="p.md", params={"seed": 2}), folder=tmp_path)
    body = provider.requests[0].body
    assert (body["temperature"], body["seed"]) == (0.5, 2)


@pytest.mark.parametrize("role", ["prompt", "system"])
@pytest.mark.parametrize("hidden", ["reference", "setup_context", "reference | default('')"])
def test_a_template_cannot_use_what_is_for_judges(provider, role, hidden):
    with pytest.raises(InputError, match="it is for judges"):
        opened(model(provider, **{role: "{{ input }} {{ " + hidden + " }}"}))


def test_a_prompt_that_ignores_the_case_suggests_system(provider):
    with pytest.raises(InputError, match="as `system` instead"):
        opened(model(provider, prompt="You are helpful."))


@pytest.mark.parametrize(
    ("prompt", "said"),
    [
        ("{{ contxt }}", 'Did you mean "context"'),
        ("{{ city }}", "Write {{ input.city }}"),
        ("{{ input.town }}", "town"),
    ],
)
def test_an_undefined_variable_is_found_by_the_check(provider, prompt, said):
    case = Case(input={"city": "Bern"}, fields={"context": "c"}, place="q.jsonl:2")
    with pytest.raises(InputError) as raised:
        opened(model(provider, prompt=prompt)).check(case)
    assert (raised.value.place, said in raised.value.problem) == ("q.jsonl:2", True)


async def test_a_retried_failure_is_kept_and_its_wait_is_not_the_models_time(provider):
    provider.retry_after = 1
    provider.script(Fault("rate-limit"))
    trace = await played(model(provider))
    assert trace.status == "ok"
    assert [(f.kind, f.recovered) for f in trace.failures] == [("unavailable", True)]
    assert trace.duration_ms == pytest.approx(trace.model_calls[0].duration_ms, abs=0.01)


@pytest.mark.parametrize(
    ("fault", "status", "stops", "input_tokens"),
    [
        ("context-length", "failed", [], 0),
        ("server-error", "unavailable", [], 0),
        ("stall", "timeout", [None], None),
        ("refusal", "ok", ["refused"], 1),
        ("length", "ok", ["cut_off"], 1),
        ("no-usage", "ok", ["done"], None),
    ],
)
async def test_each_fault_lands_in_its_row(provider, fault, status, stops, input_tokens):
    provider.script(Fault(fault))
    trace = await played(model(provider, max_retries=0, timeout=1 if fault == "stall" else 60))
    assert (trace.status, trace.usage.input_tokens) == (status, input_tokens)
    assert [call.stop for call in trace.model_calls] == stops
    assert len(trace.failures) == (status != "ok")


async def test_an_attempt_that_timed_out_leaves_the_spend_unknown_though_the_retry_worked(provider):
    provider.script(Fault("stall"))
    trace = await played(model(provider, timeout=2))
    assert (trace.status, trace.usage.input_tokens) == ("ok", None)


async def test_a_bad_key_stops_the_run(provider):
    provider.script(Fault("unauthorized"))
    with pytest.raises(AccessDenied):
        await played(model(provider), scenario("a"))


def test_the_fingerprint_follows_what_shapes_answers(provider):
    def fingerprint(**more):
        return opened(model(provider) | more).fingerprint

    assert fingerprint() == fingerprint(timeout=9, max_retries=1, requests_per_minute=5, cache=True)
    changes = [
        {},
        {"model": "openai/other"},
        {"params": {"seed": 1}},
        {"prompt": "{{ input }}"},
        {"system": "{{ input }}"},
        {"tools": ["grep"]},
        {"tools": ["grep"], "max_steps": 3},
        {"sub_agents": {"a": {"description": "x"}}},
        {"user": model(provider)},
    ]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


async def test_a_scenario_sends_the_conversation_so_far_and_sums_every_turn(provider):
    provider.script("one", "two", Fault("context-length"))
    trace = await played(model(provider, system="S"), scenario("a", "b", "c", "d"))
    assert sent(provider, 1) == [
        ("system", "S"),
        ("user", "a"),
        ("assistant", "one"),
        ("user", "b"),
    ]
    assert (trace.status, trace.turns_completed, trace.failures[0].turn) == ("failed", 2, 3)
    assert trace.usage == Usage(input_tokens=2 + 4, output_tokens=2)
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    ("prompt", "fix"),
    [("Route: {input}", "write {{ input }}"), ("prompts/v1", "its ending"), ("Hi.", "`system`")],
)
def test_a_prompt_that_uses_no_field_gets_the_fix_that_fits(provider, prompt, fix):
    with pytest.raises(InputError, match="uses no field") as refused:
        opened(model(provider, prompt=prompt))
    assert fix in str(refused.value)


async def test_a_404_names_the_path_that_was_called(provider):
    provider.script(Raw(404, "no such page"))
    with pytest.raises(AccessDenied, match="whose path was /v1/chat/completions"):
        await played(model(provider), "2 + 3")
