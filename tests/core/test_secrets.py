import base64
import json
from urllib.parse import quote, quote_plus

import pytest

from fairtrial.core.score import Score
from fairtrial.core.secrets import redact, redacted, register_secret
from fairtrial.core.trace import Trace
from fairtrial.sandbox.process import without_secrets

pytestmark = pytest.mark.usefixtures("forget_secrets")

KEY = "made-up-4f9a1c77e2b0"


@pytest.mark.parametrize(
    "name",
    [
        "API_KEY_PROD",
        "OPENAI_API_KEY_2",
        "SERVICE_CREDENTIALS",
        "DB_PASS",
        "MYSQL_PWD",
        "PGPASSWORD",
        "apiKeyProd",
        "SECRET_KEY_BASE",
        "GITHUB_PAT",
        "NPM_CONFIG__AUTH",
        "SESSION_COOKIE",
        "API_KEYS",
        "HF_TOKEN",
        "BACK_END_TOKEN",
        "REDIS_CACHE_KEY",
        "AUTH_HEADER",
    ],
)
def test_a_variable_that_is_named_like_a_secret_is_hidden_and_withheld(monkeypatch, name):
    assert redact(f"got {KEY}.") == f"got {KEY}."
    monkeypatch.setenv(name, KEY)
    assert redact(f"got {KEY}.") == "got [redacted]."
    assert name in without_secrets()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", f"postgres://app:{KEY}@db:5432/shop"),
        ("REDIS_URL", f"redis://:{KEY}@cache"),
        ("SENTRY_DSN", f"https://{KEY}@errors.example/1"),
        ("SEARCH_URL", f"https://search.example/?q=a&api_key={KEY}&n=1"),
        ("STORAGE", f"AccountName=shop;AccountKey={KEY};Suffix=x"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"team=a,Authorization=Bearer%20{KEY}"),
        ("SERVICE_ACCOUNT", json.dumps({"project": "shop", "private_key": KEY})),
        ("UPSTREAM", f"Bearer {KEY}"),
        ("PROXY_AUTH", "Basic " + base64.b64encode(f"ann:{KEY}".encode()).decode()),
        ("SITE_COOKIE", f"theme=dark; sid={KEY}"),
        ("API_KEYS", f"another-0123456789,{KEY}"),
    ],
)
def test_a_secret_inside_a_variable_is_hidden_by_itself(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert redact(f"shop {KEY}") == "shop [redacted]"
    assert name in without_secrets()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EOS_TOKEN", "<|endoftext|>"),
        ("IMAGE_TOKEN", "<|image_start|>"),
        ("GROUP_KEY", "customer_name"),
        ("SORT_KEY", "created-at-2024"),
        ("TOKEN_URL", "https://login.example/oauth2"),
        ("MAX_TOKENS", "100000000000"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("POSTGRES_PASSWORD", "postgres"),
        ("OLDPWD", "/home/ann/project2"),
        ("REMOTE", "ssh://git@code.example/shop.git"),
    ],
)
def test_other_variables_are_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert redact(value) == value


def test_a_short_password_is_hidden_where_it_is_no_ordinary_word(monkeypatch):
    monkeypatch.setenv("DB_PASS", "hunter2")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:dragon@db/shop")
    said = "hunter2, a dragon, postgres://app:dragon@db/shop"
    assert redact(said) == "[redacted], a dragon, postgres://[redacted]/shop"


@pytest.mark.parametrize("spell", [quote, quote_plus, json.dumps, repr])
def test_an_encoded_secret_is_hidden(spell):
    secret = register_secret("p@ss w/örd+\"'0123")
    assert redact(spell(secret)).strip("'\"") == "[redacted]"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_in_basic_authentication_is_hidden_whoever_the_user_is(user):
    sent = base64.b64encode(f"{user}:{register_secret(KEY)}".encode()).decode()
    before, after = redact(sent).split("[redacted]")
    assert len(before) <= 6 and len(after.rstrip("=")) <= 1


def test_json_text_stays_json_and_keeps_its_layout():
    register_secret("123456789012")
    text = '{"a": 123456789012,\n "b": [-91234567890123.5, "is 123456789012", 7]}'
    assert redact(text) == '{"a": "[redacted]",\n "b": ["-9[redacted]3.5", "is [redacted]", 7]}'


def test_a_runs_own_figures_ids_and_keys_are_never_changed():
    for secret in ("333333333333", "input_tokens", "call-0123456789", "not_applicable"):
        register_secret(secret)
    score = Score(status="not_applicable", value=1 / 3, steps=("call-0123456789",))
    call = {"kind": "model_call", "id": "call-0123456789", "usage": {"input_tokens": 3}}
    trace = Trace(steps=[call], metadata={"user_usage": {"input_tokens": 1, "cost_usd": 1 / 3}})
    assert (redacted(score), redacted(trace)) == (score, trace)


def test_two_keys_that_are_secrets_stay_two_and_an_objects_repr_is_searched():
    first, second = register_secret(KEY), register_secret("another-0123456789")
    hidden = redacted(Trace(output={"answer": {first: 1, second: 2}, "error": KeyError(KEY)}))
    assert [*hidden.answer.values()] == [1, 2]
    assert hidden.output["error"] == "KeyError('[redacted]')"
    assert first not in hidden.to_json() and second not in hidden.to_json()
