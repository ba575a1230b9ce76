"""Decide what is a secret, from a value and its name.

The name may be a variable's, a header's, a query parameter's, a setting's or a flag's.
"""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

# Anything shorter is a stand-in such as "x" or "ollama", and would match ordinary words.
SHORTEST_SECRET = 12
# People choose shorter passwords. One that mixes letters with digits matches no ordinary word.
_SHORT_PASSWORD = re.compile(r"(?=.*\d)(?=.*[^\W\d_])\S{7,}")

# These patterns read a name as `_words` spells it, such as `_X_API_KEY_2_`.
_PASSWORD_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|_CREDS_|._(PASS|PWD)_|_(DB|PG)PASS_|^_PASS_$"
)
_ACCESS_NAME = re.compile(
    r"(API|ACCESS|AUTH|PRIVATE)_?(KEY|TOKEN)S?_|TOKEN_"
    r"|_(AUTH|AUTHORI[SZ]ATION|AUTHENTICATION|BEARER|COOKIES?|JWT|PAT|SIG|SIGNATURE)_(\d+_|HEADER_)?$"
)
_KEY_NAME = re.compile(r"KEY_")
# Such as TOKEN_URL and `api_key_env`.
_ABOUT_SOMETHING_ELSE = re.compile(
    r"_(DIR|ENDPOINT|ENV|FIELD|FILE|HOST|LIMIT|MODEL|NAME|PATH|PREFIX|TYPE|URI|URL)_$"
)
# Such as EOS_TOKEN and `prompt_cache_key`; but BACK_END_TOKEN and REDIS_CACHE_KEY may be secrets.
_ONLY_IF_RANDOM = re.compile(
    r"^_NO_|_HEADER_$|_(BOS|CLS|END|EOS|EOT|MASK|PAD|SEP|SPECIAL|START|STOP|UNK)_TOKEN_"
    r"|_(ANSWER|CACHE|IDEMPOTENCY|INPUT|OUTPUT|PARTITION|SORT)_KEY_"
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{10,}|[A-Za-z]{20,}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

# Such as GROUP_KEY=customer_name. No vendor's key is a few plain words.
_PLAIN_WORDS = re.compile(r"[a-z]{1,15}([ _./][a-z]{1,15})*")
_MARKER = re.compile(r"<[^<>]*>|\[[\w /]*\]")
_PLACEHOLDER = re.compile(r"\$?\{+ *[^\W\d][\w.]* *\}+")
_VENDORS_KEY = re.compile(
    r"(sk-|[sr]k_live_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza|gsk_|xai-)(?=.*\d)[\w-]{20,}"
    r"|hf_[A-Za-z0-9]{30,}|eyJ[\w-]+\.[\w-]+\.[\w-]+"
)
_SCHEME = re.compile(r"(Bearer|Basic|Token|Api-?Key) +(\S+)", re.IGNORECASE)
_USERINFO = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@([^\s/:?#@]*)")
# Such as `?key=X`, `X-Api-Key: X`, and `--api-key X` in a shell's line.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(--[\w-]+ +|[\w.-]+["']?(?:=|: +))"""
    r"""(?=["']?((?i:Bearer |Basic |Token )?[^\s&;,"']+))"""
)


def is_secret_name(name: str) -> bool:
    """Return whether a name looks like a secret's name, whatever the value."""
    words = _words(name)
    return any(kind.search(words) for kind in (_PASSWORD_NAME, _ACCESS_NAME, _KEY_NAME))


def is_credential(name: str, value: str) -> bool:
    """Return whether the whole value grants access, even when too short to search for."""
    scheme = _SCHEME.fullmatch(value)
    if _VENDORS_KEY.fullmatch(value) or (scheme and scheme[1] == "Bearer"):
        return True
    words = _words(name)
    if "_WEBHOOK_" in words and value.startswith("https://"):
        return True
    if _ABOUT_SOMETHING_ELSE.search(words) or _is_file(value):
        return False
    if _ONLY_IF_RANDOM.search(words) and not _RANDOM.search(value):
        return False
    if _PASSWORD_NAME.search(words):
        return True
    if _ACCESS_NAME.search(words):
        return not _MARKER.fullmatch(value)
    return bool(_KEY_NAME.search(words)) and not (
        _MARKER.fullmatch(value) or _PLAIN_WORDS.fullmatch(value)
    )


def secrets_in(name: str, value: str) -> Iterator[str]:
    """Yield each text to hide: a value that is a credential, and any credential inside the value.

    For example, `secrets_in("DATABASE_URL", "postgres://app:s3cr3t-pw@db/shop")` yields the
    password.
    """
    value = value.strip()
    if is_credential(name, value):
        yield from _parts_of_credential(name, value)
    for user, password, host in _USERINFO.findall(value):
        yield from _of_login(user, password, host)
    for inner_name, inner in _ASSIGNMENT.findall(value):
        if is_credential(inner_name, plain := unquote(inner)):
            yield from _parts_of_credential(inner_name, inner)
            yield from _parts_of_credential(inner_name, plain)
    if value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            yield from (secret for _, secret in secrets_in_settings(json.loads(value), name))


def secrets_in_settings(settings: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name and text of each secret that is written out in settings, at any depth.

    A list is read as a command line, in which a flag names the word after it.
    """
    if isinstance(settings, BaseModel | dict):
        for key, value in dict(settings).items():
            if key not in ("prompt", "system", "description", "outputs"):
                yield from secrets_in_settings(value, str(key))
    elif isinstance(settings, list | tuple):
        for before, word in pairwise(["", *settings]):
            yield from secrets_in_settings(word, _flag_of(before, word) or name)
    elif isinstance(settings, str | int):
        found = secrets_in(name, str(settings))
        yield from ((name, secret) for secret in found if not _PLACEHOLDER.search(secret))


def _flag_of(before: Any, word: Any) -> str:
    if before in ("-u", "--user") and ":" in str(word):
        return "auth"  # As curl takes a login.
    return before if isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before) else ""


def _parts_of_credential(name: str, value: str) -> Iterator[str]:
    """Yield the parts that a server may echo alone: a bearer token, a cookie, a key of a list."""
    words, parts = _words(name), [value]
    if scheme := _SCHEME.fullmatch(value):
        parts = [scheme[2]]
        with suppress(ValueError):
            user, _, password = base64.b64decode(scheme[2], validate=True).decode().partition(":")
            yield from _of_login(user, password)
    elif "_COOKIE" in words:
        parts += [cookie.partition("=")[2].strip(' "') for cookie in value.split(";")]
    elif not value.startswith(("{", "[")):
        pieces = re.split(r"[\s,]+" if "://" in value else r"[\s,:]+", value)
        parts += [piece for piece in pieces if not _PLAIN_WORDS.fullmatch(piece)]
    yield from (part for part in parts if len(part) >= SHORTEST_SECRET)
    if _PASSWORD_NAME.search(words) and _SHORT_PASSWORD.fullmatch(value):
        yield value


def _of_login(user: str, password: str, host: str = "") -> Iterator[str]:
    if not password:  # As in a Sentry DSN, or a token in a git remote.
        if len(user) >= 20 and _SHORT_PASSWORD.fullmatch(user):
            yield user
    elif found := [*_parts_of_credential("password", unquote(password))]:
        yield from (password, *found)
    elif host:  # A password such as "postgres" is hidden only where it is plainly one.
        yield f"{user}:{password}@{host}"


def _words(name: str) -> str:
    return f"_{'_'.join(_WORD.findall(name)).upper()}_"


def _is_file(value: str) -> bool:
    """Return whether a value is a file's path, as GOOGLE_APPLICATION_CREDENTIALS is."""
    return "/" in value.replace("\\", "/") and os.path.isfile(value)  # noqa: PTH113 (never raises)
