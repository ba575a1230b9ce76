"""A Python function as a target."""

import inspect
import re
from pathlib import Path

from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.targets.calling import UserFunction
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.results import record_result
from fairtrial.targets.settings import FunctionSettings
from fairtrial.targets.target import Target

# The default `repr`, which is all that is left of an object such as an SDK's stream.
_UNREADABLE = re.compile(r"<(\S+) object at 0x[0-9a-fA-F]+>")


def open_function(settings: FunctionSettings, folder: Path) -> Target:
    function = UserFunction(settings.function, folder)
    return Target(
        _FunctionSystem(function, settings),
        fingerprint(["function", function.fingerprint, settings.params]),
        prompts={},
        gives=None,
    )


class _FunctionSystem:
    def __init__(self, function: UserFunction, settings: FunctionSettings) -> None:
        self._function = function
        self._settings = settings
        self._extras = _extra_parameters(function, settings)

    def check(self, case: Case) -> None:
        if case.files and "workspace" not in self._extras:
            raise InputError(
                f"this case has files, which {self._function.name} cannot see. "
                "Give the function a parameter named `workspace`."
            )

    def wants_workspace(self, case: Case) -> bool:
        return "workspace" in self._extras

    async def reply(self, conversation: Conversation) -> None:
        conversation.record_input(conversation.input)
        extras = {name: getattr(conversation, name) for name in self._extras}
        outcome = await self._function.call(
            self._settings.timeout, conversation.asked(), **self._settings.params, **extras
        )
        conversation.spent_ms += outcome.seconds * 1000
        result = outcome.value()
        if isinstance(result, str) and (unread := _UNREADABLE.fullmatch(result)):
            raise CallFailed(
                f"{self._function.name} returned an object with no text to score ({unread[1]}). "
                "Return the answer's text, or a generator of its pieces"
            )
        record_result(conversation, result)

    async def aclose(self) -> None:
        pass


def _extra_parameters(function: UserFunction, settings: FunctionSettings) -> tuple[str, ...]:
    """Which of `workspace` and `session` it asks for. Raises if it cannot be called as planned."""
    try:
        signature = inspect.signature(function.function)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return ()
    extras = tuple(
        name
        for name, parameter in list(signature.parameters.items())[1:]
        if name in ("workspace", "session")
        and name not in settings.params
        and parameter.default is parameter.empty
    )
    try:
        signature.bind("input", **settings.params, **dict.fromkeys(extras))
    except TypeError as error:
        raise InputError(
            f"{function.name}{signature} cannot be called with a case's input: {error}. "
            "It must take the input first; give any other arguments under `params`."
        ) from None
    return extras
