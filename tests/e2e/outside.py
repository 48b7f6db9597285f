"""Where the outside programs are installed, and how to run one."""

import os
import subprocess
from pathlib import Path

import trio

HOME = Path(__file__).parents[2] / ".e2e"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FOLDER = HOME / "weights"
MODEL_VENV = HOME / "model"


async def run(program, *arguments, home, cwd=None, **environ):
    """Runs a program from npm with a home folder of its own, and returns its output."""
    command = [program if program == "node" else HOME / "node_modules/.bin" / program, *arguments]
    done = await trio.run_process(
        command,
        env={"PATH": os.environ["PATH"], "HOME": str(home), **environ},
        cwd=cwd or home,
        stdin=subprocess.DEVNULL,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]
    return done.stdout.decode()
