"""Read the results of tau-bench and tau2-bench."""

from collections.abc import Iterator
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import TraceBuilder
from fairtrial.logs.chats import add_messages
from fairtrial.logs.records import Record
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import Json, dig, epoch_seconds, first_of, number

# Running out of steps, or too many tool errors, is the agent's result and not a crash.
_CRASHES = (
    "timeout",
    "agent_error",
    "user_error",
    "infrastructure_error",
    "context_window_exceeded",
    "unexpected_error",
)


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"task_id", "reward", "info", "traj"} <= value.keys()


def read_result(record: Record, variant: str | None) -> Trial:
    """Read a tau-bench result. `variant` stands in for the model, which it does not name."""
    result = record.value
    builder = TraceBuilder()
    add_messages(builder, result["traj"])
    if error := dig(result, "info", "error"):
        builder.failures.append(failure_from(as_text(error)))
    task = dig(result, "info", "task") or {}
    return logged_trial(
        builder.build(status_of(builder), outcome=number(result["reward"])),
        record.place,
        case_id=result["task_id"],
        variant=result.get("model") or variant,
        repeat=result.get("trial"),
        fields={"setup_context": task["instruction"]} if task.get("instruction") else {},
        metadata={"expected_calls": task["actions"]} if "actions" in task else {},
    )


def is_tau2_results(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return (
        isinstance(value.get("simulations"), list)
        or isinstance(value.get("simulation"), dict)
        or {"task_id", "termination_reason"} <= value.keys()
        or {"info", "tasks", "simulation_index"} <= value.keys()
    )


def split_tau2_results(record: Record) -> Iterator[Record]:
    """Yield one record for each simulation, so that a broken simulation costs no other."""
    results = record.value
    alone = [] if "simulation_index" in results else [results.get("simulation") or results]
    for simulation in results.get("simulations", alone):
        yield Record((simulation, results), record.file, record.line)


def read_tau2_simulation(record: Record) -> Trial:
    simulation, results = record.value
    if simulation.get("ticks") and not simulation.get("messages"):
        raise ValueError("voice simulations, which have ticks and no messages, are not read")
    builder = TraceBuilder()
    # The agent's system prompt is kept apart from its messages, as the domain's policy.
    if policy := simulation.get("policy") or dig(results, "info", "environment_info", "policy"):
        builder.message("system", policy)
    add_messages(builder, list(_agents_view(simulation["messages"] or [])))
    ending = simulation.get("termination_reason")
    if ending in _CRASHES:
        builder.failures.append(failure_from(f"the simulation ended with {ending}"))

    seconds = number(simulation.get("duration"))
    trace = builder.build(
        status_of(builder),
        outcome=number(dig(simulation, "reward_info", "reward")),
        started_at=epoch_seconds(simulation.get("start_time")),
        duration_ms=None if seconds is None else seconds * 1000,
        metadata={"termination_reason": ending} if ending else {},
    )
    domain = dig(results, "info", "environment_info", "domain_name")
    # With no task named, each simulation is a case of its own.
    task = first_of({**results, "id": None, **simulation}, "task_id", "id")
    return logged_trial(
        trace,
        record.place,
        case_id=f"{domain}/{task}" if domain and task is not None else task,
        variant=dig(results, "info", "agent_info", "llm"),
        repeat=simulation.get("trial"),
        metadata={"domain": domain} if domain else {},
    )


def _agents_view(messages: list[Json]) -> Iterator[Json]:
    """Yield the messages without the simulated user's tool calls, which the agent never sees."""
    for message in messages:
        for one in message.get("tool_messages") or [message]:
            if one.get("requestor") != "user" and not (
                one["role"] == "user" and one.get("tool_calls")
            ):
                yield one
