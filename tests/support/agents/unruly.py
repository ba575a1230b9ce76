"""An agent that starts two children and then misbehaves: `unruly.py hang|flood PID_FILE`."""

import os
import subprocess
import sys
import time
from pathlib import Path


def start_children(pid_file):
    """One stays in our process group, and one leaves it. Their ids and ours go into the file."""
    children = [
        subprocess.Popen(["sleep", "600"], start_new_session=leaves) for leaves in (False, True)
    ]
    with Path(pid_file).open("a") as file:
        file.write("".join(f"{pid}\n" for pid in (os.getpid(), *(c.pid for c in children))))


if __name__ == "__main__":
    Path("half-done.txt").write_text("so far")
    start_children(sys.argv[2])
    while sys.argv[1] == "flood":
        sys.stdout.write("and so on\n" * 10_000)
    time.sleep(600)
