"""Which variants a run has, after `--variant` and `--model`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.source import late_imports
from fairtrial.core.trial import DEFAULT_VARIANT
from fairtrial.core.usercode import modules_in
from fairtrial.suite.model import Suite, Variant
from fairtrial.targets.settings import FunctionSettings, ModelTargetSettings


def variants_of(suite: Suite, models: tuple[str, ...]) -> dict[str, Variant]:
    """The suite's variants. One model replaces theirs; several give a variant for each."""
    variants = suite.named_variants
    _check_neighbours(variants.values(), suite.folder)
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


def _check_neighbours(variants: Iterable[Variant], folder: Path) -> None:
    """Variants in two folders each get their own modules, but only if they import them at once."""
    named = (each.function for each in variants if isinstance(each, FunctionSettings))
    files = [folder / name.rpartition(":")[0] for name in named if isinstance(name, str)]
    folders = {file.parent.resolve(): file.parent for file in files if file.is_file()}
    if len(folders) < 2:
        return
    modules = Counter(name for each in folders for name in modules_in(each))
    shared = {name for name, count in modules.items() if count > 1}
    for each in folders.values():
        packages = (file for name in shared for file in (each / name).rglob("*.py"))
        for file in (*each.glob("*.py"), *packages):
            for name, line in late_imports(file, shared):
                raise InputError(
                    f'two variants each have a module "{name}", and this import could get the '
                    "other's. Move it to the top of the file, or run each variant as a command.",
                    f"{file}:{line}",
                )


def _with_model(settings: ModelTargetSettings, model: str) -> ModelTargetSettings:
    changes: dict[str, str | None] = {"model": model}
    if model != settings.model:
        changes["price"] = None
    if _vendor(model) != _vendor(settings.model):
        # One vendor's key must not go to another's address.
        changes |= {"base_url": None, "api_key_env": None}
    return settings.model_copy(update=changes)


def _vendor(model: str) -> str:
    """Return `openai` for `openai/NAME` and `openai-responses:NAME`, and `gpt` for `gpt-NAME`."""
    return re.split(r"[-/:]", model, maxsplit=1)[0]
