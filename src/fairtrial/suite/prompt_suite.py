"""Load the suite that a prompt file names in its front matter, and insert the prompt."""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import PrivateAttr

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.prompts import Prompt, load_prompt, read_prompt
from fairtrial.suite.model import Suite
from fairtrial.targets.settings import ModelTargetSettings

ROLES = ("system", "prompt")
_Models = dict[str, ModelTargetSettings]


class PromptSuite(Suite):
    """A suite into which a prompt file has been inserted."""

    _notices: tuple[str, ...] = PrivateAttr(())
    _placed: tuple[str, str] = PrivateAttr()

    @property
    def notices(self) -> tuple[str, ...]:
        """Return a notice for the run's header that says where the prompt went."""
        return self._notices

    @property
    def placed(self) -> tuple[str, str]:
        """Return the first variant that has the prompt, and the prompt's role there."""
        return self._placed


def suite_for_prompt(path: Path, load_suite: Callable[[str], Suite]) -> PromptSuite:
    """Load a prompt's suite, and insert the prompt as any `role` and `variant` keys say."""
    prompt = read_prompt(path)
    suite = load_suite(_suite_named_by(prompt, path))
    models = model_variants(suite)
    if not models:
        raise InputError(
            f"{suite.path} has no target that is a model, so a prompt has no place in it. "
            "Give it a `target: {model: ...}`.",
            str(path),
        )
    if wanted := _choice(prompt, "variant", tuple(models)):
        models = {wanted: models[wanted]}
    role = _choice(prompt, "role", ROLES) or _role_for(prompt, models, suite.folder)

    file = Path(os.path.relpath(path.resolve(), suite.folder.resolve())).as_posix()
    now = {name: _prompt_in(settings, role, suite.folder) for name, settings in models.items()}
    names = [name for name, other in now.items() if _is_same_file(prompt, other)]
    if names:
        done = "is already"
    else:
        # Variants that share a prompt compare models. Otherwise the first is the baseline.
        shared = len({other and other.hash for other in now.values()}) == 1
        names = list(models) if shared else list(models)[-1:]
        old = now[names[0]]
        done = f"replaces {old.path.name if old.path else 'the text'} as" if old else "is added as"

    changed = {name: models[name].model_copy(update={role: file}) for name in names}
    keys = {key: getattr(suite, key) for key in Suite.model_fields}
    if suite.matrix and done == "is already":
        pass  # The matrix stays as it is.
    elif suite.matrix and role not in suite.matrix and suite.target and not wanted:
        keys["target"] = suite.target.model_copy(update={role: file})
    elif suite.variants or suite.matrix:
        keys |= {"target": None, "matrix": {}, "variants": suite.named_variants | changed}
    else:
        keys["target"] = changed[names[0]]
    tested = PromptSuite.model_construct(**keys)
    owner = f"{', '.join(names)} in {suite.path}" if keys["variants"] else suite.path
    tested._path, tested._document = suite._path, suite._document
    tested._notices = (f"{path} {done} the `{role}` of {owner}.",)
    tested._placed = (names[0], role)
    return tested


def model_variants(suite: Suite) -> _Models:
    """Return the variants whose target is a model, and so can take a prompt."""
    variants = suite.named_variants.items()
    return {name: each for name, each in variants if isinstance(each, ModelTargetSettings)}


def _suite_named_by(prompt: Prompt, path: Path) -> str:
    named = prompt.front_matter.get("suite")
    if not isinstance(named, str) or Path(named).suffix.lower() in (".md", ".markdown"):
        raise InputError(
            "this prompt does not name the suite that tests it. Put `suite: PATH/suite.yaml` in "
            "its front matter, between two `---` lines; the path starts from the prompt's folder.",
            str(path),
        )
    return os.path.normpath(path.parent / named.replace("\\", "/"))


def _choice(prompt: Prompt, key: str, choices: tuple[str, ...]) -> str | None:
    if (given := prompt.front_matter.get(key)) is None:
        return None
    if str(given) not in choices:
        hint = did_you_mean(str(given), choices) or f" Write one of {', '.join(choices)}."
        raise InputError(f'`{key}` cannot be "{given}".{hint}', str(prompt.path))
    return str(given)


def _role_for(prompt: Prompt, models: _Models, folder: Path) -> str:
    """Return the role of the same file or a namesake, else guess from the prompt's variables."""
    present = [
        (role, other)
        for settings in models.values()
        for role in ROLES
        if (other := _prompt_in(settings, role, folder))
    ]
    same = [role for role, other in present if _is_same_file(prompt, other)]
    if known := same or [role for role, other in present if other.name == prompt.name]:
        return known[0]
    variables = prompt.variables | prompt.optional_variables
    if variables & {"input", "question"}:
        return "prompt"
    # As the user message it would hide the input, unless the suite's own does without it too.
    asks_the_same = any(
        role == "prompt" and other.variables and other.variables <= variables
        for role, other in present
    )
    return "prompt" if asks_the_same else "system"


def _prompt_in(settings: ModelTargetSettings, role: str, folder: Path) -> Prompt | None:
    given = getattr(settings, role)
    return load_prompt(given, folder) if given else None


def _is_same_file(prompt: Prompt, other: Prompt | None) -> bool:
    return bool(prompt.path and other and other.path and prompt.path.samefile(other.path))
