"""Fill `${NAME}` from the environment, so that secrets stay out of suite files."""

import os
import re

from fairtrial.core.errors import InputError

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(r"(KEY|TOKEN)(?![a-z])|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


def variables_in(text: str, used_by: str) -> dict[str, str]:
    """The value of each variable that the text names. Raises `InputError` for a missing one."""
    values = {name: os.environ.get(name, "").strip() for name in VARIABLE.findall(text)}
    for name, value in values.items():
        if not value:
            raise InputError(f"{used_by} needs the environment variable {name}. Set it.")
    return values


def expand(text: str, used_by: str) -> str:
    values = variables_in(text, used_by)
    return VARIABLE.sub(lambda match: values[match[1]], text)


def is_secret(name: str) -> bool:
    """Whether a variable is named as secrets are."""
    return _SECRET_NAME.search(name) is not None


def without_secrets() -> dict[str, None]:
    """An `env` for `run_command` that withholds each variable named like a secret."""
    return dict.fromkeys(filter(is_secret, os.environ))
