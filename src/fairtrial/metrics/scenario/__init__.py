"""Metrics of what an agent did: its files, its turns, its tool calls and its words."""

from fairtrial.metrics.scenario.actions import mentions, tool_calls, turns_completed
from fairtrial.metrics.scenario.files import (
    command_succeeds,
    file_absent,
    file_contains,
    file_exists,
)

__all__ = [
    "command_succeeds",
    "file_absent",
    "file_contains",
    "file_exists",
    "mentions",
    "tool_calls",
    "turns_completed",
]
