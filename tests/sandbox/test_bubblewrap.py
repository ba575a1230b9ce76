import subprocess
import sys

import pytest

from fairtrial.core.errors import InputError
from fairtrial.sandbox import bubblewrap
from tests.support.agents.playing import model, opened, played, require_bubblewrap, scenario
from tests.support.provider import Say

SHELL = {"command": ["sh"], "sandbox": "bubblewrap"}


@pytest.fixture
def outside(tmp_path):
    require_bubblewrap()
    (tmp_path / "file").write_text("mine")
    return tmp_path / "file"


async def test_only_the_workspace_is_seen_and_changed(outside):
    script = f"cat {outside}; echo theirs > {outside}; echo in > made; test -w /usr || echo locked"
    trace = await played(SHELL, scenario(script))
    assert (trace.answer, trace.workspace()) == ("locked", {"made": b"in\n"})
    assert outside.read_text() == "mine"


async def test_paths_can_be_opened_for_reading_or_writing(outside):
    script = f"cat {outside}; echo -n theirs > {outside}; true"
    for access, afterwards in (("read", "mine"), ("write", "theirs")):
        trace = await played(SHELL | {"sandbox": {access: [str(outside)]}}, script)
        assert (trace.answer, outside.read_text()) == ("mine", afterwards)


async def test_a_named_script_is_readable_and_the_rest_of_the_suites_folder_is_not(outside):
    (outside.parent / "agent.py").write_text(f"import os; print(os.path.exists({str(outside)!r}))")
    settings = SHELL | {"command": [sys.executable, "{suite_dir}/agent.py"]}
    assert (await played(settings, folder=outside.parent)).answer == "False"


async def test_a_file_that_only_the_later_command_names_is_hidden_from_the_first_turn(outside):
    settings = SHELL | {"later": ["cat", "{suite_dir}/file"]}
    case = scenario(f"test -e {outside} || echo hidden", "")
    trace = await played(settings, case, folder=outside.parent)
    assert [said.text for said in trace.messages if said.role == "assistant"] == ["hidden", "mine"]


async def test_redirecting_the_programs_link_does_not_reveal_another_file(outside):
    link = outside.parent / "bin" / "sh"
    link.parent.mkdir()
    link.symlink_to("/bin/sh")
    other = outside.parent / "other"
    other.write_text("#!/bin/sh\necho revealed")
    other.chmod(0o755)
    settings = {"command": [str(link)], "sandbox": {"write": [str(link.parent)]}}
    trace = await played(settings, scenario(f"ln -sf {other} {link}", ""))
    assert (trace.turns_completed, trace.status) == (1, "failed")
    assert "No such file" in trace.failures[-1].message


async def test_home_and_tmp_last_through_one_trial_only(outside):
    case = scenario("echo a >> ~/notes; echo b >> /tmp/notes", "cat ~/notes /tmp/notes")
    assert [(await played(SHELL, case)).answer for _ in range(2)] == ["a\nb", "a\nb"]


async def test_even_a_process_that_detached_ends_with_the_command(outside):
    script = f"""
        (setsid flock {outside} sh -c 'touch locked; exec sleep 100' > /dev/null 2>&1 &)
        until test -e locked; do sleep 0.02; done
    """
    trace = await played(SHELL | {"sandbox": {"read": [str(outside)]}}, script)
    assert "locked" in trace.workspace()
    assert subprocess.run(["flock", "--wait", "30", outside, "true"], check=False).returncode == 0


async def test_the_network_is_off_unless_asked_for(outside, provider):
    connect = f"import socket; socket.create_connection(('127.0.0.1', {provider.port}))"
    settings = SHELL | {"command": [sys.executable, "-c", connect]}
    assert "ConnectionRefusedError" in (await played(settings)).failures[0].message
    assert (await played(settings | {"sandbox": {"network": True}})).status == "ok"


async def test_the_shell_tool_is_confined(outside, provider):
    provider.script(Say(tools=[("run_command", {"command": f"touch made; cat {outside}"})]), "done")
    trace = await played(model(provider, tools=["run_command"], sandbox="bubblewrap"))
    assert "No such file" in trace.tool_calls[0].result
    assert set(trace.workspace()) == {"made"}


def test_a_missing_sandbox_is_an_error_and_is_never_left_out(monkeypatch, tmp_path):
    bubblewrap._working_program.cache_clear()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs bubblewrap"):
        opened(SHELL | {"command": [sys.executable]})


def test_a_sandbox_that_would_confine_nothing_is_refused(provider):
    with pytest.raises(InputError, match="confines only the run_command tool"):
        opened(model(provider, tools=["grep"], sandbox="bubblewrap"))
