"""Find the secrets that a suite writes out or keeps beside it, and take them out of its text."""

import re
from contextlib import suppress

import yaml

from fairtrial.core.credentials import is_credential, secrets_in
from fairtrial.core.jsontext import to_json
from fairtrial.core.secrets import (
    REDACTED,
    redact,
    register_environment_secrets,
    register_secret,
    register_secrets_in,
    secret_source,
)
from fairtrial.formats.env_files import load_env_files
from fairtrial.suite.model import Suite

# Such as `api_key: X` and `--api-key, X`.
_SETTING = re.compile(
    r"""(?<![\w-])(--[\w-]+(?=[ ,"'])|[\w-]+(?=["']?[:=]))[ ,:="']+"""
    r"""(?=((?:Bearer |Basic )?)([^\s,&"'\]}]+))"""
)


def register_suite_secrets(suite: Suite) -> None:
    """Load the `.env` files, and register the secrets of every variant, whether or not it is run.

    Cases and most options of metrics are test data, in which a `password` is no secret.
    """
    register_environment_secrets()
    load_env_files(suite.folder)
    settings = [*suite.named_variants.values(), suite.judge, suite.embedder]
    for listing in suite.metrics:
        for options in listing.values() if isinstance(listing, dict) else ():
            if isinstance(options, dict):
                settings += [options.get("command"), options.get("judge")]
    register_secrets_in(settings, "the suite")
    if suite.monitor and suite.monitor.webhook:
        register_secret(suite.monitor.webhook.url or "", "the suite's webhook")


def redact_suite_text(text: str) -> str:
    """Return a suite's text without secrets, also where YAML escapes, folds or comments them."""
    with suppress(yaml.YAMLError):  # A prompt file can be a suite too.
        tokens = yaml.scan(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        scalars = [each for each in tokens if isinstance(each, yaml.ScalarToken)]
        for token in reversed([each for each in scalars if _is_disguised(each, text)]):
            start, end = token.start_mark.index, token.end_mark.index
            end = start + len(text[start:end].rstrip())
            text = text[:start] + to_json(redact(token.value)) + text[end:]
    return "".join(map(_redact_line, redact(text).splitlines(keepends=True)))


def _is_disguised(token: yaml.ScalarToken, text: str) -> bool:
    written = text[token.start_mark.index : token.end_mark.index]
    return token.value not in written and secret_source(token.value) is not None


def _redact_line(line: str) -> str:
    """Hide a value by its key's name, even in a comment or if it is too short to search for."""
    for match in reversed([*_SETTING.finditer(line)]):
        name, scheme, value = match.groups()
        if value[0] not in "${[|>" and value != "Bearer" and is_credential(name, scheme + value):
            line = line[: match.start(3)] + REDACTED + line[match.end(3) :]
    for secret in secrets_in("", line.partition("#")[2]):
        line = line.replace(secret, REDACTED)
    return line
