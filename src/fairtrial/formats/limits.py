"""How much a file may hold. Each limit is far above real use: see docs/reference/cases.md."""

from typing import Any

from fairtrial.core.errors import InputError

MAX_ROW_CHARACTERS = 64_000_000
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
MAX_IMAGE_BYTES = 32_000_000
MAX_WORKSPACE_BYTES = 256_000_000
MAX_WORKSPACE_FILES = 20_000


def too_large(place: str) -> InputError:
    return InputError(
        f"this is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Look for a quote or bracket that is never closed, or move large contents into files.",
        place,
    )


def too_deep(place: str | None = None) -> InputError:
    return InputError(f"values are nested more than {MAX_DEPTH} deep. Flatten them.", place)


def is_too_deep(value: Any) -> bool:
    """Whether lists and objects are nested past the limit, or hold themselves."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = [
            item
            for container in containers.values()
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    return True
