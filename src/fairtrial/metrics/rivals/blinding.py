"""Hide which model wrote a text, or is spoken of in it."""

import functools
import re
from collections.abc import Callable, Iterable

HIDDEN = "[model]"

# What a model may call itself, or a log may call it, by a word that its name has.
_ALSO_CALLED = {
    "claude": ("claude", "anthropic", "sonnet", "opus", "haiku"),
    "gpt": ("gpt", "chatgpt", "openai"),
    "gemini": ("gemini", "deepmind"),
    "gemma": ("gemma", "deepmind"),
    "grok": ("grok", "xai"),
    "llama": ("llama",),
    "mistral": ("mistral",),
    "mixtral": ("mixtral", "mistral"),
    "deepseek": ("deepseek",),
    "qwen": ("qwen",),
}
# A shorter name that is all letters, such as "a", would take ordinary words with it.
_SHORTEST_WORD = 4
_VERSION = r"(?: ?\d+(?:\.\d+)*[a-z]?(?![a-z]))?"


def blinder(models: Iterable[str], task: str) -> Callable[[str], str]:
    """A function that hides these models' names, families and makers.

    A family or maker that the task itself mentions is its subject, and stays.
    """
    spellings: set[str] = set()
    for model in map(str.lower, models):
        spellings |= {model, model.rpartition("/")[2]}
        for word in re.findall("[a-z]+", model):
            spellings.update(_ALSO_CALLED.get(word, ()))
    families = {name for names in _ALSO_CALLED.values() for name in names}
    said = set(re.findall("[a-z]+", task.lower()))
    names = frozenset(
        name
        for name in spellings - said
        if name in families or len(name) >= _SHORTEST_WORD or re.search(r"[a-z]\d", name)
    )
    return functools.partial(_pattern(names).sub, HIDDEN) if names else str


@functools.lru_cache(maxsize=64)
def _pattern(names: frozenset[str]) -> re.Pattern[str]:
    """Each name with what tells its kin apart: the rest of `GPT-5-pro` or `DeepSeek reasoner`."""
    longest_first = sorted(names, key=lambda name: (-len(name), name))
    choices = "|".join("[-_ ]".join(map(re.escape, re.split("[-_ ]", n))) for n in longest_first)
    name = rf"(?:{choices})(?![a-z])(?:-[a-z\d]+(?:\.\d+)*)*{_VERSION}"
    return re.compile(rf"(?<![a-z\d]){name}(?: {name})*", re.IGNORECASE)
