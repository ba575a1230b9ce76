"""The models that the manual, the starter, the examples and the messages name can be called."""

import re
from pathlib import Path

from pydantic_ai.models import known_model_names
from pydantic_ai.providers import _model_deprecations as lists

from fairtrial.clients.prices import Pricing

ROOT = Path(__file__).parents[1]
DEPRECATED = {
    *lists.OPENAI_MODEL_DEPRECATIONS,
    *lists.ANTHROPIC_MODEL_DEPRECATIONS,
    *lists.GEMINI_API_MODEL_DEPRECATIONS,
    *lists.GOOGLE_CLOUD_MODEL_DEPRECATIONS,
}
NAME = re.compile(
    r"\b(?:gpt-\d|gemini-\d|claude-(?:[a-z]+-)?\d|(?<=openai[/:])o\d)(?:[\w.-]*\w)?", re.ASCII
)


def names_in_the_project():
    """Return each name with one file that holds it. The changelog may name what was retired."""
    folders = ("src", "docs", "examples", "scripts", ".ci")
    files = [ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
    files += [path for folder in folders for path in (ROOT / folder).rglob("*")]
    texts = (path for path in files if path.suffix in (".py", ".md", ".yaml", ".yml", ".json"))
    return {
        name: str(path.relative_to(ROOT))
        for path in texts
        for name in NAME.findall(path.read_text(encoding="utf-8"))
    }


def test_no_model_that_the_project_names_is_deprecated():
    names = names_in_the_project()
    assert {name.partition("-")[0] for name in names} >= {"gpt", "claude", "gemini"}
    assert {name: file for name, file in names.items() if name in DEPRECATED} == {}


def test_every_model_that_the_project_names_is_current_and_has_a_price():
    current = {name.partition(":")[2] for name in known_model_names()}
    prices = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}
    for name, file in names_in_the_project().items():
        assert name in current, f"{file} names {name}"
        assert Pricing(prices[name.partition("-")[0]], name).known, f"{file} names {name}"
