import pytest

from tests.support.cli import fairtrial
from tests.support.optimizing import set_up
from tests.support.provider import Provider


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs a budget"),
        (["--max-calls", 88], "at least 89"),
        (["--max-cost", -1], "--max-cost should be greater than 0"),
        (["--max-cost", 1, "--proposer", "openai/unheard-of"], "price of"),
        (["--max-calls", 99, "--metric", "rihgt"], 'Did you mean "right"'),
        (["--max-calls", 99, "--role", "prompt"], "no `prompt` to improve"),
        (["--max-calls", 99, "--variant", "b"], 'no variant "b"'),
        (["--max-calls", 99, "--resume"], "no search was begun"),
    ],
)
def test_bad_input_is_refused_before_any_call(project, flags, message):
    with Provider() as provider:
        set_up(project, provider)
        done = fairtrial("optimize", *flags)
    assert (done.code, provider.requests) == (2, [])
    assert message in done.err
