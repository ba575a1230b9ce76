"""The metrics. Each is a plain function: `await metric(item, ctx)`.

The families are modules of their own: `rag`, `findings`, `retrieval`, `agent` and `evals`.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from fairtrial.metrics.definition import not_applicable as not_applicable
from fairtrial.metrics.definition import pending as pending

# The packages whose metrics go by their bare names. Each is imported only when one is asked for.
PLAIN_PACKAGES = ("checks", "answers", "scenario", "structured", "rivals")

if TYPE_CHECKING:
    from fairtrial.metrics.answers import *  # noqa: F403
    from fairtrial.metrics.checks import *  # noqa: F403
    from fairtrial.metrics.rivals import *  # noqa: F403
    from fairtrial.metrics.scenario import *  # noqa: F403
    from fairtrial.metrics.structured import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if not name.startswith("_") and not importlib.util.find_spec(f"{__name__}.{name}"):
            for package in PLAIN_PACKAGES:
                module = importlib.import_module(f"{__name__}.{package}")
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        modules = (importlib.import_module(f"{__name__}.{each}") for each in PLAIN_PACKAGES)
        return ["not_applicable", "pending", *(name for each in modules for name in each.__all__)]
