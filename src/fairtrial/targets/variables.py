"""Fill `${NAME}` in a target's settings from the environment, and keep secrets out of hashes."""

import os
import re
from collections.abc import Mapping

from fairtrial.core.credentials import is_credential
from fairtrial.core.errors import InputError

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# Stored fingerprints rest on this pattern, so it never changes. It decides nothing about hiding.
_NOT_FINGERPRINTED = re.compile(r"(KEY|TOKEN)(?![a-z])|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


def variables_in(text: str, used_by: str) -> dict[str, str]:
    """Return the value of each variable in the text. Raises `InputError` if one is unset."""
    values = {name: os.environ.get(name, "").strip() for name in VARIABLE.findall(text)}
    for name, value in values.items():
        if not value:
            raise InputError(f"{used_by} needs the environment variable {name}. Set it.")
    return values


def expand(text: str, used_by: str) -> str:
    values = variables_in(text, used_by)
    return VARIABLE.sub(lambda match: values[match[1]], text)


def is_fingerprinted(name: str) -> bool:
    """Return whether a value of this name is part of a target's fingerprint."""
    return _NOT_FINGERPRINTED.search(name) is None


def without_credentials(written: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that are not credentials, filled in but for variables that are."""

    def fill(match: re.Match[str]) -> str:
        value = os.environ.get(match[1], "").strip()
        return match[0] if is_credential(match[1], value) else value

    filled = {name: VARIABLE.sub(fill, text) for name, text in written.items()}
    return {name: value for name, value in filled.items() if not is_credential(name, value)}
