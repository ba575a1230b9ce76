"""A model as a target, with or without tools."""

from pathlib import Path
from typing import Any

from fairtrial.clients.models import ModelClient
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.formats.prompts import Prompt, load_prompt
from fairtrial.sandbox.protocol import SandboxFactory
from fairtrial.sandbox.registry import open_sandbox
from fairtrial.targets.agent import Agent, AgentTurn
from fairtrial.targets.conversation import Conversation, is_scenario
from fairtrial.targets.messages import (
    chat_message,
    check_uses_the_case,
    fields_read,
    render,
    user_chat,
    variables_of,
)
from fairtrial.targets.settings import ModelTargetSettings
from fairtrial.targets.target import Target
from fairtrial.targets.tools.box import Toolbox
from fairtrial.targets.tools.tool import check_name


def open_model(settings: ModelTargetSettings, folder: Path, concurrency: int) -> Target:
    written = {"system": settings.system, "prompt": settings.prompt}
    written |= {f"{name}.system": each.system for name, each in settings.sub_agents.items()}
    prompts = {role: load_prompt(text, folder) for role, text in written.items() if text}
    variables = {name for prompt in prompts.values() for name in variables_of(prompt)}
    if "prompt" in prompts:
        check_uses_the_case(prompts["prompt"])
    else:
        variables.add("input")

    params: dict[str, Any] = {}
    for role in ("system", "prompt"):
        params |= prompts[role].params if role in prompts else {}
    settings = settings.model_copy(update={"params": params | settings.params})
    main = _main_agent(settings, prompts, folder)
    new_sandbox = _open_sandbox(settings, folder)
    client = ModelClient(settings, concurrency=concurrency)

    agents = [main, *main.sub_agents.values()]
    abilities = [(agent.name, agent.description, agent.toolbox.fingerprint) for agent in agents]
    texts = {role: prompt.text for role, prompt in prompts.items()}
    limit = settings.max_steps if settings.tools or settings.sub_agents else None
    return Target(
        _ModelSystem(client, settings, main, prompts.get("prompt")),
        fingerprint(["model", client.fingerprint, settings.params, texts, abilities, limit]),
        prompts,
        reads=fields_read(variables),
        model=settings.model,
        priced=client.priced,
        new_sandbox=new_sandbox,
        close=client.aclose,
    )


def _main_agent(settings: ModelTargetSettings, prompts: dict[str, Prompt], folder: Path) -> Agent:
    sub_agents = {}
    for name, each in settings.sub_agents.items():
        check_name(name, "sub-agent")
        if name == "main":
            raise InputError('"main" names the agent itself. Give the sub-agent another name.')
        toolbox = Toolbox(each.tools, folder, settings.tool_timeout, settings.sandbox)
        sub_agents[name] = Agent(prompts.get(f"{name}.system"), toolbox, name, each.description)
    toolbox = Toolbox(settings.tools, folder, settings.tool_timeout, settings.sandbox, sub_agents)
    return Agent(prompts.get("system"), toolbox, sub_agents=sub_agents)


def _open_sandbox(settings: ModelTargetSettings, folder: Path) -> SandboxFactory | None:
    tool_lists = [settings.tools, *(each.tools for each in settings.sub_agents.values())]
    if any("run_command" in tools for tools in tool_lists):
        return open_sandbox(settings.sandbox, folder)
    if settings.sandbox is not None:
        raise InputError(
            "a model's `sandbox` confines only the run_command tool, which it does not have. "
            "Remove `sandbox`, or add the tool."
        )
    return None


class _ModelSystem:
    def __init__(
        self, client: ModelClient, settings: ModelTargetSettings, main: Agent, prompt: Prompt | None
    ) -> None:
        self._client = client
        self._settings = settings
        self._main = main
        self._prompt = prompt
        self._agents = [main, *main.sub_agents.values()]
        self._has_file_tools = any(agent.toolbox.wants_workspace for agent in self._agents)

    def check(self, case: Case) -> None:
        asked = case.turns[0].say if case.turns else case.input
        if asked is None and self._settings.user is not None and "goal" in case.fields:
            asked = "(what the simulated user will say)"
        user_chat(self._prompt, case, asked)
        for agent in self._agents:
            if agent.system is not None:
                render(agent.system, case, asked)
            agent.toolbox.check(case, in_workspace=self.wants_workspace(case))

    def wants_workspace(self, case: Case) -> bool:
        return self._has_file_tools or is_scenario(case)

    async def reply(self, conversation: Conversation) -> None:
        case, asked = conversation.case, conversation.input
        conversation.trace.captured.update(("model_call", "tool_call"))
        chat = user_chat(self._prompt, case, asked)
        if conversation.state is None:
            conversation.state = []
            if self._main.system is not None:
                chat.insert(
                    0, {"role": "system", "content": render(self._main.system, case, asked)}
                )
        conversation.record_input(chat)
        conversation.state += (chat_message(message, case.blobs) for message in chat)
        turn = AgentTurn(self._client, self._settings.model, conversation, self._settings.max_steps)
        await turn.answer(self._main, conversation.state)
