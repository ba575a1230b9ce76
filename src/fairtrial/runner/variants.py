"""Which variants a run has, after `--variant` and `--model`."""

import re
from collections.abc import Collection

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.trial import DEFAULT_VARIANT
from fairtrial.suite.model import Suite, Variant
from fairtrial.targets.settings import ModelTargetSettings


def variants_of(suite: Suite, models: tuple[str, ...]) -> dict[str, Variant]:
    """The suite's variants. One model replaces theirs; several give a variant for each."""
    variants = suite.named_variants
    if not models:
        return variants
    if suite.traces is not None:
        raise InputError("--model has nothing to replace: this suite scores logs.")
    variants = variants or {DEFAULT_VARIANT: ModelTargetSettings(model=models[0])}
    if not any(isinstance(settings, ModelTargetSettings) for settings in variants.values()):
        raise InputError("--model has nothing to replace: no target of this suite is a model.")
    replaced: dict[str, Variant] = {}
    for name, settings in variants.items():
        if not isinstance(settings, ModelTargetSettings):
            replaced[name] = settings
        elif len(models) == 1:
            replaced[name] = _with_model(settings, models[0])
        else:
            prefix = f"{name}/" if len(variants) > 1 else ""
            replaced |= {prefix + model: _with_model(settings, model) for model in models}
    return replaced


def chosen_variants(names: Collection[str], wanted: tuple[str, ...]) -> list[str]:
    for name in wanted:
        if name not in names:
            raise InputError(f"--variant: {no_such_variant(name, names)}")
    return [name for name in names if not wanted or name in wanted]


def no_such_variant(name: str, names: Collection[str]) -> str:
    hint = did_you_mean(name, names) or f" The variants are {', '.join(names)}."
    return f'there is no variant "{name}".{hint}'


def _with_model(settings: ModelTargetSettings, model: str) -> ModelTargetSettings:
    changes: dict[str, str | None] = {"model": model}
    if model != settings.model:
        changes["price"] = None
    if _vendor(model) != _vendor(settings.model):
        # One vendor's key must not go to another's address.
        changes |= {"base_url": None, "api_key_env": None}
    return settings.model_copy(update=changes)


def _vendor(model: str) -> str:
    """`openai` for `openai/gpt-5` and `openai-responses:gpt-5`; `gpt` for a bare `gpt-5`."""
    return re.split(r"[-/:]", model, maxsplit=1)[0]
