"""Detectors: metrics that count events in an agent's trace."""

from fairtrial.metrics.agent.events import share as share
from fairtrial.metrics.agent.replies import single_tool_call

DEFAULT_DETECTORS = (single_tool_call,)

__all__ = ["single_tool_call"]
