"""Read `.env` files, only to learn which secrets to hide. No variable is set from them."""

import re
from contextlib import suppress
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.secrets import register_secrets_in
from fairtrial.formats.text import read_text

_ENV_LINE = re.compile(
    r"""^[ \t]*(?:export +)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)
_ENV_TEMPLATES = (".example", ".sample", ".template", ".dist")


def register_env_file_secrets(folder: Path) -> None:
    """Register the secrets in the `.env` files of a folder and of the working folder.

    A command, a server or a settings library reads them without changing our environment.
    """
    for path in {*folder.glob(".env*"), *Path().glob(".env*")}:
        with suppress(InputError, OSError):
            if path.is_file() and not path.name.endswith(_ENV_TEMPLATES):
                for name, double, single, bare in _ENV_LINE.findall(read_text(path)):
                    unescaped = re.sub(r'\\(["\\])', r"\1", double.replace("\\n", "\n"))
                    value = unescaped or single or re.sub(r"\s+#.*", "", bare)
                    register_secrets_in({name: value}, path.name)
