"""A plain run pays at start-up only for the kernel."""

import subprocess
import sys

from tests.support.cli import write
from tests.support.suites import write_suite

SCRIPT = """
    import sys
    from fairtrial.cli.main import main

    try:
        main(sys.argv[1:])
    finally:
        print(*sys.modules, file=open("modules.txt", "w"))
"""


def loaded_by(project, *arguments):
    write(project, {"script.py": SCRIPT})
    subprocess.run([sys.executable, "script.py", *arguments], check=True, capture_output=True)
    return (project / "modules.txt").read_text().split()


def test_a_one_case_run_loads_few_modules_and_no_features_code(project):
    write(project, {"app.py": "def answer(question):\n    return '2'"})
    cases = [{"input": "1 + 1", "reference": "2"}]
    write_suite(project, cases, target={"function": "app.py:answer"})

    loaded = loaded_by(project, "run")

    ours = [name.split(".") for name in loaded if name.startswith("fairtrial")]
    assert {name[3] for name in ours if name[1:2] == ["features"] and name[3:]} == {"model"}
    assert len(ours) <= 160
    assert not {"scipy", "aiohttp", "jinja2"} & set(loaded)


def test_the_list_of_commands_loads_none_of_them(project):
    assert not [name for name in loaded_by(project, "--help") if name.startswith("pydantic")]
