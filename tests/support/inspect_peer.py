"""Run by Inspect's own interpreter: writes logs with its mock model, and prints their means."""

import json
import sys

import inspect_ai
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, includes, mean, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import tool

LONG = "Say 4. " + "This sentence makes the input long enough to be an attachment. " * 5


@tool
def add():
    async def execute(a: int, b: int):
        """Add two numbers.

        Args:
            a: One.
            b: The other.
        """
        return a + b

    return execute


@solver
def crash_on_request():
    async def solve(state, generate):
        if state.input_text == "crash":
            raise RuntimeError("the solver broke")
        return state

    return solve


@scorer(metrics={"short": [mean()], "words": [mean()]})
def shape():
    async def score(state, target):
        words = len(state.output.completion.split())
        return Score(value={"short": words < 2, "words": words})

    return score


@scorer(metrics=[accuracy()])
def mood():
    async def score(state, target):
        return Score(value="P" if state.sample_id == 1 else "cheerful")

    return score


def model(wrong):
    def reply(messages, tools, tool_choice, config):
        last = messages[-1]
        if last.text == "Add 2 and 3":
            output = ModelOutput.for_tool_call("model", "add", {"a": 2, "b": 3})
        else:
            said = last.text if last.role == "tool" else last.text[4]
            output = ModelOutput.from_content("model", "no idea" if said in wrong else said)
        output.usage = ModelUsage(
            input_tokens=10, output_tokens=2, input_tokens_cache_read=30, total_tokens=42
        )
        return output

    return get_model("mockllm/model", custom_outputs=reply)


given = json.load(sys.stdin)
asked = [("Say 1", "1"), ("Say 2", "2"), (LONG, "4"), ("Add 2 and 3", "5"), ("crash", "6")]
task = Task(
    name="quiz",
    dataset=[Sample(input=text, target=target) for text, target in asked],
    solver=[crash_on_request(), use_tools(add()), generate()],
    scorer=[includes(), shape(), mood()],
    epochs=2,
)
written = []
for log_format, wrong in given["runs"]:
    (log,) = inspect_ai.eval(
        task,
        model=model(wrong),
        log_dir=given["folder"],
        log_format=log_format,
        fail_on_error=False,
        display="none",
    )
    means = {each.name: next(iter(each.metrics.values())).value for each in log.results.scores}
    written.append({"path": log.location, "means": means})
print(json.dumps(written))
