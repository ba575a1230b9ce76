from fairtrial.metrics import agent
from tests.support.logs import trials_in, write_lines


def results(tmp_path, *simulations):
    info = {"environment_info": {"domain_name": "airline", "policy": "A bag costs 50 dollars."}}
    reply = {"messages": [{"role": "assistant", "content": "A bag is $50."}]}
    record = {"info": info, "simulations": [reply | one for one in simulations]}
    return trials_in(write_lines(tmp_path / "log.jsonl", [record]))


async def test_the_policy_is_the_system_prompt_and_so_a_source(tmp_path):
    (trial,) = results(tmp_path, {"task_id": "1"})

    assert trial.trace.messages[0].role == "system"
    assert await agent.grounded_claims({"trace": trial.trace}, None) == 1


def test_simulations_that_name_no_task_are_not_repeats_of_one_case(tmp_path):
    trials = results(tmp_path, {"id": "x"}, {"id": "y"}, {"id": "z", "task_id": 0})

    assert [trial.case.id for trial in trials] == ["airline/x", "airline/y", "airline/0"]
