"""What every kind of sandbox does."""

import pytest

from fairtrial.sandbox.protocol import Command
from fairtrial.sandbox.registry import open_sandbox
from fairtrial.sandbox.settings import SandboxSettings
from tests.support.agents.playing import require_bubblewrap


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture(params=[None, SandboxSettings()], ids=["unconfined", "bubblewrap"])
def sandbox(request, workspace):
    if request.param is not None:
        require_bubblewrap()
    return open_sandbox(request.param, workspace.parent)(workspace)


async def test_a_command_gets_its_input_and_variables_in_the_workspace(
    sandbox, workspace, monkeypatch
):
    monkeypatch.setenv("REMOVED", "still here")
    command = Command(
        ["sh", "-c", "cat > made; echo $ADDED$REMOVED"], {"ADDED": "a", "REMOVED": None}
    )
    await sandbox.start()
    finished = await sandbox.exec(command, timeout=120, stdin="given")
    await sandbox.close()
    assert (finished.stdout, (workspace / "made").read_text()) == ("a\n", "given")


async def test_closing_ends_a_spawned_process_that_ignores_the_end_of_its_input(sandbox):
    await sandbox.start()
    child = await sandbox.spawn(Command(["sh", "-c", "head -n 1; exec sleep 100"], {}))
    await child.send({"jsonrpc": "2.0"})
    assert await child.receive() == {"jsonrpc": "2.0"}
    await sandbox.close()
    assert await child.why_it_ended() == "exited with -9"


async def test_a_program_that_the_sandbox_lacks_is_not_the_commands_own_failure(workspace):
    require_bubblewrap()
    sandbox = open_sandbox(SandboxSettings(), workspace.parent)(workspace)
    await sandbox.start()
    assert (await sandbox.exec(Command(["./absent"], {}), timeout=120)).sandbox_failed
    assert not (await sandbox.exec(Command(["false"], {}), timeout=120)).sandbox_failed
