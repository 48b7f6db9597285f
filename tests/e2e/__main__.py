"""Installs a real model and outside clients under .e2e/, then runs the tests here with no network but loopback.

Arguments go to pytest. It needs Node 22 or later, `unshare` and `ip`.
"""

import subprocess
import sys
from pathlib import Path

from tests.e2e.outside import HOME, MODEL, MODEL_FOLDER, MODEL_VENV
from tests.support.isolation import enter_loopback_namespace

DOWNLOAD = (
    "from huggingface_hub import snapshot_download as download; "
    f"download({MODEL!r}, local_dir={str(MODEL_FOLDER)!r}, allow_patterns=['*.json', '*.safetensors', '*.txt'])"
)
NPM_PACKAGES = [
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.4",
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/conformance@0.1.16",
]
STEPS = [
    [sys.executable, "-m", "venv", MODEL_VENV],
    [MODEL_VENV / "bin/pip", "install", "-q", "torch==2.13.0", "transformers[serving]==5.27.1", "requests"],
    [MODEL_VENV / "bin/python", "-c", DOWNLOAD],
    ["npm", "install", "--silent", "--prefix", HOME, *NPM_PACKAGES],
]

installed = HOME / "installed"
if not installed.exists() or installed.read_text() != repr(STEPS):
    HOME.mkdir(exist_ok=True)
    for step in STEPS:
        subprocess.run(step, check=True)
    installed.write_text(repr(STEPS))
enter_loopback_namespace()
sys.exit(subprocess.call([sys.executable, "-m", "pytest", "--timeout=300", Path(__file__).parent, *sys.argv[1:]]))
