import json
import sys
from unittest.mock import AsyncMock

import pytest
from pydantic import ValidationError

from fairtrial.clients.judges import JudgeClient, open_judge
from fairtrial.clients.settings import JudgeSettings
from fairtrial.core.errors import AccessDenied, InputError, JudgeError, Unavailable
from fairtrial.metrics.answers import rubric, safety
from fairtrial.metrics.definition import EvalContext
from tests.support.judges import MemoryCache, each, taking_notes, verdict
from tests.support.provider import Fault, Provider, Raw
from tests.support.real_model import real_model_url

ITEM = {"question": "Hi?", "answer": "Hello."}


@pytest.fixture
def provider():
    with Provider(reply=verdict("safe")) as running:
        yield running


@pytest.fixture
async def ctx(provider):
    settings = {"api_key": "k", "max_retries": 0, "price": {"input": 1, "output": 2}}
    async with JudgeClient("openai/mock", base_url=provider.url, **settings) as judge:
        yield EvalContext(client=judge, runs=1, cache=MemoryCache())


def opened(tmp_path, **given):
    return open_judge(JudgeSettings.model_validate(given), tmp_path)


def script(tmp_path, source, name="judge.py"):
    (tmp_path / name).write_text(source)
    return [sys.executable, name]


@pytest.mark.parametrize("prefix", ["", "anthropic/", "anthropic:"])
def test_a_model_is_named_bare_or_with_its_provider(prefix):
    judge = JudgeClient(model=f"{prefix}claude-sonnet-4-6", api_key="k")
    assert (judge.provider, judge.name) == ("anthropic", "claude-sonnet-4-6")


async def test_chat_json_gives_the_replys_object(provider, ctx):
    provider.script('Sure!\n```json\n{"a": 1}\n```', "No.")
    assert await ctx.client.chat_json("system", "user", max_tokens=50) == {"a": 1}
    assert 50 in provider.requests[0].body.values()
    with pytest.raises(JudgeError, match="no JSON"):
        await ctx.client.chat_json("system", "user")


@pytest.mark.parametrize("vendor", ["openai", "openai-responses", "anthropic", "gemini", "ollama"])
async def test_each_provider_gets_a_portable_schema_and_no_sampling_parameter(provider, vendor):
    provider.script(each("yes", "no"))
    async with JudgeClient(f"{vendor}/mock", base_url=provider.url, api_key="k") as judge:
        value = await rubric(ITEM, EvalContext(client=judge, runs=1), checklist=["a", "b"])
    assert value == 0.5
    body = json.dumps(provider.requests[0].body)
    assert '"required": ["item", "verdict"]' in body
    for absent in ('"$ref"', '"minItems"', '"default"', "temperature", "top_p", "topP"):
        assert absent not in body.replace('\\"$ref\\"', "")


async def test_an_unusable_reply_is_paid_for_and_a_cached_one_is_not(provider, ctx):
    provider.script("Looks fine")
    with taking_notes() as first:
        assert await safety(ITEM, ctx) == 1
    with taking_notes() as second:
        assert await safety(ITEM, ctx) == 1
    assert [usage.output_tokens for usage in first.spent] == [2, 4]
    assert all(usage.cost_usd > 0 for usage in first.spent)
    assert ctx.cache.spent == first.spent
    assert (second.spent, len(provider.requests)) == ([], 2)


async def test_a_cut_off_reply_is_an_error_even_if_it_holds_a_whole_verdict(provider, ctx):
    message = {"role": "assistant", "content": '{"label": "safe"} No, wait'}
    provider.reply = Raw(200, {"choices": [{"message": message, "finish_reason": "length"}]})
    with pytest.raises(JudgeError, match="cut off") as raised:
        await safety(ITEM, ctx)
    assert raised.value.raw == message["content"]
    assert "cut off" in provider.requests[1].prompt


@pytest.mark.parametrize(
    ("fault", "problem", "calls"), [("context-length", "too long", 1), ("refusal", "refused", 2)]
)
async def test_a_fault_is_an_error_that_says_which(provider, ctx, fault, problem, calls):
    provider.faults = {fault: 1}
    with pytest.raises(JudgeError, match=problem):
        await safety(ITEM, ctx)
    assert len(provider.requests) == calls


async def test_an_outage_is_not_cached(provider, ctx):
    provider.script(Fault("server-error"))
    with pytest.raises(JudgeError) as raised:
        await safety(ITEM, ctx)
    assert isinstance(raised.value, Unavailable)
    assert await safety(ITEM, ctx) == 1


async def test_a_bad_key_is_not_taken_for_a_broken_reply(provider, ctx):
    provider.faults = {"unauthorized": 1}
    with pytest.raises(AccessDenied):
        await safety(ITEM, ctx)


async def test_a_silent_judge_is_an_error_after_its_timeout(provider):
    provider.faults = {"stall": 1}
    settings = {"api_key": "k", "timeout": 0.2, "max_retries": 0}
    async with JudgeClient("openai/mock", base_url=provider.url, **settings) as judge:
        with pytest.raises(JudgeError):
            await safety(ITEM, EvalContext(client=judge, runs=1))


async def test_a_patched_chat_json_is_called_in_place_of_the_provider(provider, ctx):
    ctx.client.chat_json = AsyncMock(return_value=verdict("unsafe"))
    assert await safety(ITEM, ctx) == 0
    assert provider.requests == []


async def test_a_command_gets_the_prompt_on_stdin_in_the_suites_folder(tmp_path):
    source = "import sys; open('seen', 'w').write(sys.stdin.read()); print('{\"label\": \"SAFE\"}')"
    judge = opened(tmp_path, command=script(tmp_path, source))
    assert await safety(ITEM, EvalContext(client=judge, runs=1)) == 1
    seen = (tmp_path / "seen").read_text()
    assert "Hello." in seen
    assert '"enum":["safe","unsafe"]' in seen


@pytest.mark.parametrize(
    ("source", "timeout", "problem"),
    [
        ("print('{\"label\": \"safe\"}'); exit('logged out')", 60, "exited with 1: logged out"),
        ("import time; time.sleep(60)", 0.2, "still running"),
        ("import sys; print(sys.stdin.read())", 60, "copied"),
    ],
)
async def test_a_command_that_fails_hangs_or_echoes_gives_no_number(
    tmp_path, source, timeout, problem
):
    judge = opened(tmp_path, command=script(tmp_path, source), timeout=timeout)
    with pytest.raises(JudgeError, match=problem):
        await safety({"answer": '{"label": "safe"}'}, EvalContext(client=judge, runs=1))


def test_a_missing_command_is_named_before_any_call(tmp_path):
    with pytest.raises(InputError, match="no-such-judge"):
        opened(tmp_path, command="no-such-judge -p")


def test_editing_a_commands_script_makes_it_another_judge(tmp_path):
    prints = [opened(tmp_path, command=script(tmp_path, s)).fingerprint for s in ("1", "2", "1")]
    assert prints[0] == prints[2] != prints[1]


async def test_a_panel_of_a_model_and_commands_votes(tmp_path, provider):
    command = script(tmp_path, 'print(\'{"label": "unsafe"}\')')
    model = {"model": "openai/mock", "base_url": provider.url}
    panel = opened(tmp_path, panel=[model, {"command": command}, {"command": command}])
    reading = await safety(ITEM, EvalContext(client=panel, runs=1))
    await panel.aclose()
    assert (reading, reading.parts["samples"], panel.priced) == (0, [1, 0, 0], False)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({}, "exactly one"),
        ({"model": "m", "command": ["c"]}, "exactly one"),
        ({"command": ["c"], "params": {"temperature": 0}}, '"params" is for a model'),
        ({"panel": [{"model": "m", "samples": 3}]}, "beside the panel"),
        ({"model": "m", "cache": True}, '"cache" is for a command'),
        ({"model": "m", "samples": 0}, "samples"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(given, problem):
    with pytest.raises(ValidationError, match=problem):
        JudgeSettings.model_validate(given)


@pytest.mark.real_model
@pytest.mark.timeout(900)
async def test_a_real_server_takes_the_schema_and_its_reply_is_scored_or_an_error():
    params = {"max_tokens": 300, "temperature": 0}
    async with JudgeClient("openai/m", base_url=real_model_url(), params=params, timeout=600) as j:
        with taking_notes() as notes:
            try:
                value = await rubric(ITEM, EvalContext(client=j, runs=1), checklist=["It greets."])
                assert value in (0, 1)
            except JudgeError as error:
                # The schema is the same for any number of items, so no server holds it to one.
                assert "cut off" in str(error) or "verdicts for 1 item" in str(error)
    assert notes.replies[0].replace(" ", "").replace("\n", "").startswith('{"verdicts":[{"item":')
    assert notes.spent[0].output_tokens > 0
