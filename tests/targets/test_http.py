import pytest

from fairtrial.core.case import Case
from fairtrial.core.errors import AccessDenied, InputError
from fairtrial.core.secrets import redact
from tests.support.agents.playing import opened, played, scenario
from tests.support.provider import Fault, Raw


@pytest.fixture
def endpoint(provider):
    provider.reply = Raw(200, {"answer": "yes"})
    return {"http": f"{provider.root}/ask", "max_retries": 0}


async def test_by_default_the_input_is_posted_and_the_reply_read_as_a_functions(provider, endpoint):
    provider.reply = Raw(200, {"answer": "yes", "contexts": ["c"]})
    trace = await played(endpoint, "hi")
    assert provider.requests[0].body == {"input": "hi"}
    assert (trace.output, trace.captured) == ({"answer": "yes", "contexts": ["c"]}, ("message",))


async def test_placeholders_are_filled_as_values_and_only_once(provider, endpoint):
    text = '", "admin": true, "x": "{k}\n'
    body = {"q": "{input}", "in": ["Q: {{ question }}", "{k}", "{metadata.a.0}"], "gql": "{ k }"}
    await played(
        endpoint | {"body": body}, Case(input=text, fields={"k": 3}, metadata={"a": [None]})
    )
    assert provider.requests[0].body == {"q": text, "in": [f"Q: {text}", 3, None], "gql": "{ k }"}


@pytest.mark.parametrize("path", ["choices[0].my_text", "choices.0.my_text", "the-text"])
async def test_the_answer_and_other_keys_are_found_by_path(provider, endpoint, path):
    reply = {"choices": [{"my_text": "a"}], "the-text": "a", "hits": [{"t": "x"}, {"t": "y"}]}
    provider.reply = Raw(200, reply | {"spent": {"prompt_tokens": 4}})
    outputs = {"contexts": "hits[].t", "usage": "spent"}
    trace = await played(endpoint | {"answer": path, "outputs": outputs})
    assert (trace.output, trace.usage.input_tokens) == ({"answer": "a", "contexts": ["x", "y"]}, 4)


@pytest.mark.parametrize(
    ("reply", "said"), [({"other": 1}, 'nothing at "data.text"'), ("<html>", "not JSON")]
)
async def test_a_missing_answer_fails_the_trial_and_says_so(provider, endpoint, reply, said):
    provider.reply = Raw(200, reply)
    trace = await played(endpoint | {"answer": "data.text", "max_retries": 3})
    assert (trace.status, said in trace.failures[0].message) == ("failed", True)
    assert len(provider.requests) == 1


async def test_a_plain_text_reply_stays_text(provider, endpoint):
    provider.reply = Raw(200, "1.10", {"Content-Type": "text/plain"})
    assert (await played(endpoint)).answer == "1.10"


@pytest.mark.parametrize(
    ("status", "lands"),
    [(code, "failed") for code in (400, 404, 422, 500)]
    + [(code, "unavailable") for code in (408, 429, 502, 503, 504)],
)
async def test_a_crash_counts_against_the_system_and_an_outage_does_not(
    provider, endpoint, status, lands
):
    provider.reply = Raw(status, "oops")
    trace = await played(endpoint)
    assert (trace.status, f"HTTP {status}: oops" in trace.failures[0].message) == (lands, True)


@pytest.mark.parametrize("status", [301, 401, 403, 405])
async def test_a_refusal_of_access_stops_the_run(provider, endpoint, status):
    provider.reply = Raw(status)
    with pytest.raises(AccessDenied):
        await played(endpoint)


async def test_an_outage_is_retried_and_silence_times_out(provider, endpoint):
    provider.script(Fault("rate-limit"))
    trace = await played(endpoint | {"max_retries": 1})
    assert (trace.answer, trace.failures[0].recovered) == ("yes", True)
    provider.script(Fault("stall"))
    assert (await played(endpoint | {"timeout": 1})).status == "timeout"


async def test_header_values_are_sent_and_kept_out_of_traces_and_fingerprints(
    provider, endpoint, monkeypatch
):
    monkeypatch.setenv("BOT", "made-up-token-123")
    headers = {
        "Authorization": "Bearer ${BOT}",
        "X-Key": "made-up-literal",
        "Accept": "application/json",
    }
    provider.reply = Raw(400, "bad: made-up-token-123, made-up-literal")
    trace = await played(endpoint | {"headers": headers})
    assert provider.requests[0].headers["authorization"] == "Bearer made-up-token-123"
    assert "made-up" not in trace.to_json()
    assert redact("application/json") == "application/json"
    assert opened(endpoint | {"headers": headers}).fingerprint == opened(endpoint).fingerprint


async def test_a_key_in_the_address_is_kept_out_too(provider, endpoint):
    first, second = (endpoint | {"http": f"{endpoint['http']}?key={key}"} for key in ("k1", "k2"))
    provider.reply = Raw(500)
    assert "k1" not in (await played(first)).failures[0].message
    assert opened(first).fingerprint == opened(second).fingerprint
    assert (
        opened(first | {"http": f"{endpoint['http']}?v=2"}).fingerprint != opened(first).fingerprint
    )


@pytest.mark.parametrize(
    ("change", "case", "said"),
    [
        ({"headers": {"A": "${FAIRTRIAL_TEST_UNSET}"}}, "x", "FAIRTRIAL_TEST_UNSET"),
        ({"headers": {"A": "a\nb"}}, "x", "cannot hold"),
        ({"http": "localhost/ask"}, "x", "not a web address"),
        ({"answer": "a[["}, "x", "not a path"),
        ({"body": {"q": "{reference}"}}, "x", "for judges"),
        ({"body": {"q": "{inptu}"}}, "x", 'Did you mean "input"'),
        ({"body": {"q": {"input": None}}}, "x", "YAML reads"),
        ({"body": {"q": "fixed"}}, "x", "uses no field"),
        ({"body": {"q": "{input}"}}, scenario("a", "b"), "earlier turns"),
        ({}, scenario("a", files={"a": ""}), "cannot see"),
    ],
)
async def test_mistakes_are_found_before_any_request(provider, endpoint, change, case, said):
    with pytest.raises(InputError, match=said):
        await played(endpoint | change, case)
    assert provider.requests == []


async def test_in_a_scenario_it_is_given_the_history_and_a_session(provider, endpoint):
    trace = await played(endpoint, scenario("a", "b"))
    said = [("user", "a"), ("assistant", "yes"), ("user", "b")]
    assert provider.requests[1].body == {
        "input": "b",
        "messages": [{"role": role, "content": text} for role, text in said],
        "session": provider.requests[0].body["session"],
    }
    assert (trace.turns_completed, trace.captured) == (2, ("message",))


def test_only_a_header_that_is_no_credential_is_part_of_the_cache_key(endpoint, monkeypatch):
    def salt(tenant="a", token="t", query="", **headers):
        monkeypatch.setenv("TENANT", tenant)
        monkeypatch.setenv("BOT_TOKEN", token)
        headers |= {"X-Tenant": "${TENANT}", "X-Login": "${BOT_TOKEN}"}
        target = opened(endpoint | {"http": endpoint["http"] + query, "headers": headers})
        assert target.fingerprint == opened(endpoint).fingerprint
        return target.cache_salt

    assert salt() == salt(token="other") == salt(Authorization="Bearer b", query="?key=k1")
    others = salt(tenant="b"), salt(Accept="text/plain"), salt(query="?sort_key=name")
    assert len({salt(), *others}) == 4


async def test_a_header_that_is_no_credential_is_not_hidden(provider, endpoint):
    provider.reply = Raw(200, {"answer": "account 918273645501"})
    trace = await played(endpoint | {"headers": {"X-Account-Id": "918273645501"}})
    assert redact(trace.answer) == "account 918273645501"
