"""Each way that a provider fails gives the right reply or the right error."""

import time
from email.utils import formatdate

import pytest

from fairtrial.clients import connections
from fairtrial.clients.faults import QuotaSpent, Response, TooLong, diagnose
from fairtrial.core.errors import AccessDenied, CallFailed, CallTimedOut, Rejected, Unavailable
from fairtrial.core.usage import Usage
from tests.support.provider import FAULTS, Fault, Provider, Raw
from tests.support.provider_fixtures import client_of, question

MODELS = ["openai/m", "openai-responses/m", "anthropic/m", "gemini/m", "ollama/m"]
PASSING = [
    "rate-limit",
    "server-error",
    "reset",
    "html-200",
    "html-502",
    "truncated-json",
    "empty-choices",
]
FINAL = {"quota": AccessDenied, "unauthorized": AccessDenied, "context-length": TooLong}
REPLIES = {"null-content": ("", "done"), "length": ("ab", "cut_off"), "no-usage": ("abcd", "done")}
KEY = "sk-test-0123456789abcdef"


def test_every_fault_of_the_provider_is_tried_here():
    assert {*PASSING, *FINAL, *REPLIES, "refusal", "stall"} == set(FAULTS)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fault", PASSING)
async def test_a_passing_fault_is_retried_and_then_unavailable(provider, model, fault):
    client = client_of(provider, model, max_retries=2)
    provider.script(Fault(fault))
    reply = await client.chat(question("1 + 2"))
    assert reply.text == "3"
    assert [(f.kind, f.recovered) for f in reply.failures] == [("unavailable", True)]

    provider.faults = {fault: 1}
    with pytest.raises(Unavailable, match="tried 3 times") as raised:
        await client.chat(question())
    assert raised.type is Unavailable
    assert provider.stats()["requests"] == 2 + 3


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fault", FINAL)
async def test_a_final_fault_is_not_retried(provider, model, fault):
    provider.faults = {fault: 1}
    with pytest.raises(FINAL[fault], match=model):
        await client_of(provider, model).chat(question())
    assert provider.stats()["requests"] == 1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fault", REPLIES)
async def test_a_poor_reply_is_still_the_answer(provider, model, fault):
    provider.faults = {fault: 1}
    client = client_of(provider, model, price={"input": 1, "output": 1})
    reply = await client.chat(question("abcd"))
    assert (reply.text, reply.stop) == REPLIES[fault]
    assert (reply.usage == Usage()) == (fault == "no-usage")
    assert provider.stats()["requests"] == 1


@pytest.mark.parametrize("model", MODELS[:4])  # Ollama has no way to say so.
async def test_a_refusal_is_flagged(provider, model):
    provider.faults = {"refusal": 1}
    reply = await client_of(provider, model).chat(question())
    assert reply.stop == "refused"
    assert reply.text == ("I can't help with that." if model.startswith("openai") else "")


async def test_one_silence_is_forgiven(provider):
    provider.script(Fault("stall"))
    reply = await client_of(provider, timeout=2).chat(question("1 + 2"))
    assert reply.text == "3"
    assert [failure.kind for failure in reply.failures] == ["timeout"]
    assert reply.duration_ms < 2000


@pytest.mark.parametrize(("max_retries", "sent"), [(5, 2), (0, 1)])
async def test_lasting_silence_is_a_timeout(provider, max_retries, sent):
    provider.faults = {"stall": 1}
    with pytest.raises(CallTimedOut, match="no reply within 1s"):
        await client_of(provider, timeout=1, max_retries=max_retries).chat(question())
    assert provider.stats()["requests"] == sent


async def test_a_closed_port_is_unavailable(provider):
    with Provider() as gone:
        client = client_of(gone, max_retries=1)
    with pytest.raises(Unavailable, match=r"connection failed.*tried 2 times"):
        await client.chat(question())


def error(**fields):
    return {"error": {"message": "No.", **fields}}


def quota_failure(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "0.01s"}]
    return error(code=429, message="You exceeded your current quota", details=details)


@pytest.mark.parametrize(
    ("response", "meaning"),
    [
        (Raw(404, error()), AccessDenied),
        (Raw(403, "<h1>Forbidden</h1>"), AccessDenied),
        (Raw(403, error(metadata={"reasons": ["violence"]})), CallFailed),
        (Raw(400, [error(details=[{"reason": "API_KEY_INVALID"}])]), AccessDenied),
        (Raw(429, error(code="project_spend_limit_exceeded")), QuotaSpent),
        (Raw(402, error(type="billing_error")), QuotaSpent),
        (Raw(400, error(message="Your credit balance is too low to go on")), QuotaSpent),
        (Raw(429, error(details={"error_code": "enforced_spend_limit_reached"})), QuotaSpent),
        (Raw(429, quota_failure("GenerateRequestsPerDayPerProject")), QuotaSpent),
        (Raw(429, quota_failure("GenerateRequestsPerMinutePerProject")), Unavailable),
        (Raw(429, error(code="1113")), QuotaSpent),
        (Raw(429, error(code="1302")), Unavailable),
        (Raw(529, error(type="overloaded_error")), Unavailable),
        (Raw(408), Unavailable),
        (Raw(413), TooLong),
        (Raw(500, {"error": "the prompt is longer than the context length"}), TooLong),
        (Raw(400, error()), Rejected),
        (Raw(422, {"detail": [1]}), Rejected),
        (Raw(400, error(), {"x-should-retry": "true"}), Unavailable),
        (Raw(200, error(code=402)), QuotaSpent),
        (Raw(200, error(code=502)), Unavailable),
        (Raw(200, error(code="invalid_prompt")), Rejected),
        (Raw(200, {"choices": [{"finish_reason": "error", **error(code=400)}]}), Rejected),
        (Raw(200, {"choices": [{"message": {"content": 7}}]}), Unavailable),
        (Raw(200, []), Unavailable),
        (Raw(200, b"\xff\xfe\x00"), Unavailable),
    ],
)
async def test_the_body_is_read_before_the_status(provider, response, meaning):
    provider.reply = response
    with pytest.raises(meaning) as raised:
        await client_of(provider, max_retries=1).chat(question())
    assert raised.type is meaning
    assert provider.stats()["requests"] == (2 if meaning is Unavailable else 1)


async def test_a_provider_can_forbid_a_retry(provider):
    provider.reply = Raw(500, error(), {"x-should-retry": "false"})
    with pytest.raises(Unavailable):
        await client_of(provider).chat(question())
    assert provider.stats()["requests"] == 1


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, b"", 0.25),
        ({"retry-after": "1.5"}, b"", 1.5),
        ({}, b'{"error": {"details": [{"retryDelay": "36s"}]}}', 36),
        ({"retry-after": "-1"}, b"", None),
        ({"retry-after": "inf"}, b"", None),
        ({"retry-after": "soon"}, b"", None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, body, seconds):
    assert diagnose(Response(429, headers, body)).retry_after == seconds


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 100, usegmt=True)}
    assert 60 < diagnose(Response(503, headers, b"")).retry_after <= 100


async def test_a_redirect_is_not_followed(provider):
    with Provider() as elsewhere:
        provider.reply = Raw(307, "", {"Location": f"{elsewhere.url}/chat/completions"})
        with pytest.raises(AccessDenied, match=f"redirected to {elsewhere.url}"):
            await client_of(provider, api_key=KEY).chat(question())
        assert elsewhere.requests == []


@pytest.mark.parametrize("before", ["Bad key ", "x" * 485])
async def test_a_key_that_the_server_echoes_is_hidden_even_where_the_message_is_cut(
    provider, before
):
    provider.reply = Raw(401, error(message=before + KEY))
    with pytest.raises(AccessDenied, match=r"\[redacted\]") as raised:
        await client_of(provider, api_key=KEY).chat(question())
    assert KEY[:10] not in str(raised.value)


async def test_a_reply_past_the_size_limit_is_refused(provider, monkeypatch):
    monkeypatch.setattr(connections, "LARGEST_REPLY_BYTES", 2**20)
    provider.script("x" * 2**19, "x" * 2**21)
    client = client_of(provider)
    assert len((await client.chat(question())).text) == 2**19
    with pytest.raises(CallFailed, match="larger than 1 MB"):
        await client.chat(question())


async def test_a_lone_surrogate_goes_there_and_back(provider):
    assert (await client_of(provider).chat(question("a\ud83db"))).text == "a\ud83db"
