"""Turn settings into a target. Each kind is imported only when a suite uses it."""

import dataclasses
import inspect
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.targets.settings import (
    AcpSettings,
    CommandSettings,
    FunctionSettings,
    HttpSettings,
    TargetSettings,
)
from fairtrial.targets.target import Target


def open_target(settings: TargetSettings, folder: Path, concurrency: int = 32) -> Target:
    """Return the target, with files found from `folder`. Makes no call; raises `InputError`."""
    target = _open_system(settings, folder.resolve(), concurrency)
    if settings.user is None:
        return target
    from fairtrial.targets.user import SimulatedUser

    user = SimulatedUser(settings.user, concurrency)
    return dataclasses.replace(
        target,
        user=user,
        fingerprint=fingerprint([target.fingerprint, user.fingerprint]),
        reads=target.reads | {"goal", "persona"},
    )


def _open_system(settings: TargetSettings, folder: Path, concurrency: int) -> Target:
    if isinstance(settings, FunctionSettings):
        from fairtrial.targets.function import open_function

        if settings.cache and _has_state(settings.function):
            raise InputError(
                "`cache: true` cannot tell this object or closure from another with the same code. "
                "Use a plain function, with what differs under `params`."
            )
        return open_function(settings, folder)
    if isinstance(settings, CommandSettings):
        from fairtrial.targets.command import open_command

        return open_command(settings, folder)
    if isinstance(settings, HttpSettings):
        from fairtrial.targets.http import open_endpoint

        return open_endpoint(settings, concurrency)
    if isinstance(settings, AcpSettings):
        from fairtrial.targets.acp import open_acp

        return open_acp(settings, folder)
    from fairtrial.targets.model import open_model

    return open_model(settings, folder, concurrency)


def _has_state(function: object) -> bool:
    plain = getattr(function, "func", function)
    return not isinstance(plain, str) and not (inspect.isfunction(plain) and not plain.__closure__)
