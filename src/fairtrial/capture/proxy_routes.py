"""Find where a command's SDKs would send their calls, and the variables that send them to us.

SDKs disagree on which variable wins, so each variable keeps its own upstream. A vendor's usual
address is assumed only when none of that vendor's variables is set.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fairtrial.clients.providers import PROVIDERS
from fairtrial.core.errors import InputError
from fairtrial.formats.env_files import read_env_file

LOOPBACK = "127.0.0.1"

# The first of each is the one that the vendor's own SDK reads. Azure's is with OpenAI's because
# Node's `AzureOpenAI` prefers OPENAI_BASE_URL to it.
_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    "ollama": ("OLLAMA_HOST", "OLLAMA_API_BASE", "OLLAMA_BASE_URL"),
    "vertex": ("GOOGLE_VERTEX_BASE_URL",),
    "openrouter": ("OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"),
}
# The other vendors' SDKs have no usual address, or read no variable for one.
_ASSUMED = ("openai", "anthropic", "gemini", "ollama")
# Services that speak OpenAI's or Anthropic's format, so that an app may name one as its fallback.
_LOOKALIKE_KEY = re.compile(
    "(OPENROUTER|GROQ|TOGETHER|DEEPSEEK|MISTRAL|FIREWORKS|XAI|ZAI|CEREBRAS|PERPLEXITY|MOONSHOT"
    "|DASHSCOPE|NVIDIA|AZURE_OPENAI|LITELLM|OPENAI|ANTHROPIC|GEMINI|GOOGLE)_API_KEY"
)
_ENV_TEMPLATES = (".example", ".sample", ".template", ".dist")


class Route(NamedTuple):
    """One variable, and the provider that the command would reach through it."""

    variable: str
    origin: str
    """The provider's scheme, host and port. Nothing that arrives by this route goes elsewhere."""
    login: str
    """The `user:password@` of the variable's address, if it has one."""
    rest: str
    """The path and query of the variable's address."""
    foreign_keys: Mapping[str, str]
    """If the provider is only assumed: the variable of each key that is not for it, by key."""

    def address(self, port: int, prefix: str) -> str:
        """Return the variable's value for the command, which differs only in where it leads."""
        return f"http://{self.login}{LOOPBACK}:{port}{prefix}{self.rest}"

    def url(self, path: str) -> str:
        """Return the provider's address for a path and query that the command asked for."""
        if self.origin == PROVIDERS["anthropic"].base_url and path.startswith("/messages"):
            path = f"/v1{path}"  # Older versions of Vercel's SDK expect the variable to end in /v1.
        return self.origin + path


def find_routes(env: Mapping[str, str]) -> list[Route]:
    """Return the routes of a command with this whole environment. Raises `InputError`."""
    routes = []
    for vendor, variables in _VARIABLES.items():
        named = {name: value for name in variables if (value := env.get(name, "").strip())}
        routes += [_route(name, value, {}) for name, value in named.items()]
        if not named and vendor in _ASSUMED:
            provider = PROVIDERS[vendor]
            own = {env.get(name) for name in provider.key_variables}
            keys = {env[name]: name for name in env if _LOOKALIKE_KEY.fullmatch(name)}
            foreign = {key: name for key, name in keys.items() if key and key not in own}
            routes.append(_route(variables[0], provider.base_url, foreign))
    return routes


def without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep a command from sending our address to an HTTP proxy."""
    names = ("no_proxy", "NO_PROXY")
    either = next(filter(None, map(env.get, names)), "")
    before = {name: (env.get(name) or either).strip() for name in names}
    return {
        name: hosts if hosts == "*" else f"{hosts},{LOOPBACK}".lstrip(",")
        for name, hosts in before.items()
    }


def check_env_files(env: Mapping[str, str], arguments: Sequence[str], folder: Path) -> None:
    """Refuse a `.env` file that the command may read, and that names a provider unknown to us.

    The proxy's variable would win over the file's, and the calls would go to the wrong provider.
    """
    for path in _env_files(arguments, folder):
        values: Mapping[str, str] = {}
        with suppress(InputError, OSError):
            values = read_env_file(path)
        for vendor in _ASSUMED:
            variables = _VARIABLES[vendor]
            named = [name for name in variables if values.get(name)]
            if named and not any(env.get(name, "").strip() for name in variables):
                raise InputError(
                    f"{path} sets {named[0]}, and `capture: true` cannot tell whether the command "
                    f"reads that file. Give the address that it uses as `env: {{{named[0]}: ...}}`."
                )


def _env_files(arguments: Iterable[str], folder: Path) -> Iterator[Path]:
    """Yield the `.env` files that the arguments name, or that lie around what they name."""
    folders = {folder}
    for word in arguments:
        path = folder / word.replace("{suite_dir}", str(folder)).rpartition("=")[2]
        if path.is_relative_to(folder) and os.path.exists(path):  # noqa: PTH110 (it never raises)
            folders.update(each for each in (path, *path.parents) if each.is_relative_to(folder))
            if path.suffix == ".env":
                yield path
    for each in sorted(folders):
        files = sorted(each.glob(".env*")) if each.is_dir() else ()
        yield from (path for path in files if not path.name.endswith(_ENV_TEMPLATES))


def _route(variable: str, written: str, foreign_keys: Mapping[str, str]) -> Route:
    if variable == "OLLAMA_HOST" and "://" not in written:
        host, slash, path = written.partition("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        written = f"http://{LOOPBACK if host.startswith(':') else ''}{host}{port}{slash}{path}"
    with suppress(ValueError):
        parts = urlsplit(written)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            login, at, host = parts.netloc.rpartition("@")
            rest = parts.path + (f"?{parts.query}" if parts.query else "")
            return Route(variable, f"{parts.scheme}://{host}", login + at, rest, foreign_keys)
    raise InputError(
        f"{variable} is not a web address, so `capture: true` cannot forward calls to it. "
        "Write one like http://localhost:8000/v1, or unset it."
    )
