"""Keep keys out of stores, logs and reports.

Whatever reads a secret registers it here; whatever stores or prints text passes it through
`redact`. So a key that a server or a traceback echoes is caught too.
"""

import json
import os
import re
from typing import Any

from fairtrial.core.jsontext import as_text

REDACTED = "[redacted]"
# Anything shorter is a stand-in such as "x" or "ollama", and would match ordinary words.
_SHORTEST_SECRET = 12
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# Such as SORT_KEY=customer_name. No vendor's key is a few plain words.
_WORDS = re.compile(r"[a-z]{1,15}([ _./][a-z]{1,15})*$")

_secrets: list[str] = []


def keep_secret(secret: str) -> str:
    """Have `redact` hide this value from now on, and return it."""
    if len(secret) >= _SHORTEST_SECRET:
        for form in (secret, json.dumps(secret)[1:-1]):
            if form not in _secrets:
                _secrets.append(form)
        _secrets.sort(key=len, reverse=True)
    return secret


def keep_environment_secrets() -> None:
    """Hide every variable that is named like a secret, since users' own code reads those."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and not (name.upper().endswith("KEY") and _WORDS.match(value)):
            keep_secret(value.strip())


def holds_secret(value: Any) -> bool:
    """Whether storing this value would change it."""
    return bool(_secrets) and redact(text := as_text(value)) != text


def redact(text: str) -> str:
    """The text, or JSON text, without any registered secret."""
    for secret in _secrets:
        if secret in text:
            text = text.replace(secret, REDACTED)
    return text


def redact_bytes(data: bytes) -> bytes:
    """A file's contents without any registered secret."""
    for secret in _secrets:
        data = data.replace(secret.encode(errors="replace"), REDACTED.encode())
    return data
