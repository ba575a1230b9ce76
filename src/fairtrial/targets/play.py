"""Play one case against a target."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from fairtrial.core.case import Case, is_chat
from fairtrial.core.errors import AccessDenied, CallFailed, LimitMet, Unavailable
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Trace
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.target import Target

if TYPE_CHECKING:
    from fairtrial.sandbox.protocol import Sandbox
    from fairtrial.targets.workspace import Workspace


async def play(target: Target, case: Case) -> Trace:
    """Play one trial and return its trace. Raises only `AccessDenied` and cancellation."""
    conversation = Conversation(case)
    has_turns = bool(case.turns) or (target.user is not None and target.user.plays(case))
    workspace = sandbox = None
    completed = 0
    if target.limits is not None:
        from fairtrial.targets.limits import TrialLimits

        conversation.limits = TrialLimits(target.limits, conversation, target.model)
    try:
        if target.system.wants_workspace(case):
            from fairtrial.targets.workspace import Workspace

            try:
                workspace = Workspace(conversation.trace)
                workspace.fill(case)
            except OSError as error:  # Such as a full disk, which is not the system's fault.
                raise Unavailable(f"the workspace could not be made: {error}") from None
            conversation.workspace = workspace.folder
        if target.new_sandbox is not None:
            sandbox = conversation.sandbox = target.new_sandbox(conversation.workspace)
            await sandbox.start()
        if has_turns:
            async for said in _user_turns(target, conversation):
                await _play_turn(target, conversation, workspace, said)
                completed += 1
        else:
            await _exchange(target, conversation, workspace)
    except AccessDenied:
        raise
    except LimitMet:
        pass
    except Exception as error:
        conversation.fail(error)
    finally:
        if workspace or sandbox or conversation.closers:
            await _clean_up(conversation, sandbox, workspace)
    if conversation.limits is not None and conversation.status != "unavailable":
        conversation.trace.notes[:0] = conversation.limits.notes()
    if target.model is None and "model_call" in conversation.trace.captured:
        from fairtrial.clients.prices import with_costs

        conversation.trace.steps[:] = with_costs(conversation.trace.steps, target.price)
    if not has_turns:
        return conversation.finish()
    if target.model is None:
        _mark_unknown_spend(conversation)
    return conversation.finish(turns_completed=completed)


async def _exchange(
    target: Target, conversation: Conversation, workspace: "Workspace | None"
) -> None:
    reply, limits = target.system.reply, conversation.limits
    replying = reply(conversation) if limits is None else limits.hold(reply)
    if workspace is None:
        await replying
        return
    try:
        await replying
    except Exception:  # What a failed turn did to the files is evidence too.
        try:
            await workspace.record_changes()
        except (CallFailed, OSError) as error:
            conversation.fail(error)
        raise
    await workspace.record_changes()


async def _user_turns(target: Target, conversation: Conversation) -> AsyncIterator[str]:
    """Yield the case's own turns, and then the simulated user's."""
    case = conversation.case
    conversation.history = []
    for turn in case.turns:
        yield turn.say
    if target.user is not None and target.user.plays(case):
        if not case.turns and case.input is not None and not is_chat(case.input):
            yield as_text(case.input)
        while (said := await target.user.next_words(conversation)) is not None:
            yield said


async def _play_turn(
    target: Target, conversation: Conversation, workspace: "Workspace | None", said: str
) -> None:
    trace, history = conversation.trace, conversation.history
    assert history is not None
    if trace.turn:
        conversation.earlier_outputs.append(conversation.output)
    trace.turn = (trace.turn or 0) + 1
    conversation.input = said
    conversation.output = {}
    history.append({"role": "user", "content": said})
    first_step = len(trace.steps)
    try:
        await _exchange(target, conversation, workspace)
    finally:
        if len(trace.steps) == first_step:  # A turn that left no step would seem not to have been.
            trace.message("user", said)
    replies = [
        step.text
        for step in trace.steps[first_step:]
        if step.kind == "message" and step.role == "assistant" and step.agent is None and step.text
    ]
    if not replies:
        trace.message("assistant", "")
    history.append({"role": "assistant", "content": replies[-1] if replies else ""})


def _mark_unknown_spend(conversation: Conversation) -> None:
    """Add a call of unknown usage to each turn that reported none, so the total is unknown."""
    trace = conversation.trace
    if "model_call" in trace.captured:
        told = {step.turn for step in trace.steps if step.kind == "model_call"}
        for turn in range(1, (trace.turn or 0) + 1):
            if turn not in told:
                trace.model_call(turn=turn, calls=None)


async def _clean_up(
    conversation: Conversation, sandbox: "Sandbox | None", workspace: "Workspace | None"
) -> None:
    """Close the trial's connections, then the sandbox, then the workspace, even if cancelled."""
    async with contextlib.AsyncExitStack() as stack:
        if workspace is not None:
            stack.callback(workspace.remove)
        if sandbox is not None:
            stack.push_async_callback(sandbox.close)
        await asyncio.gather(*(close() for close in conversation.closers), return_exceptions=True)
