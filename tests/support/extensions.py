"""Folders of plugins and skills, as their authors write them."""

import json
from pathlib import Path
from textwrap import dedent

HOOKS = ("onRequest", "onResponse", "onError", "onInstall", "onActivate", "onDeactivate", "onUninstall")


def plugin_folder(root, name="p", code="def onRequest(it): pass", **manifest):
    """Each function of `code` that has a hook's name is that hook."""
    (folder := root / name).mkdir(parents=True, exist_ok=True)
    hooks = [hook for hook in HOOKS if f"def {hook}(" in code]
    ending = f"serve({', '.join(f'{hook}={hook}' for hook in hooks)})"
    (folder / "main.py").write_text(f"import os, time\nfrom omniroute_plugin import serve\n{dedent(code)}\n{ending}\n")
    fields = {"name": name, "version": "1.0.0", "main": "main.py", "hooks": dict.fromkeys(hooks, True), **manifest}
    (folder / "plugin.json").write_text(json.dumps(fields))
    return folder


async def approved_plugin(daemon, folder):
    plugin = (await daemon.tool("plugin_install", path=str(folder)))["plugin"]
    await daemon.api("POST", f"/approvals/{plugin['sha256']}")
    return plugin["name"]


async def active_plugin(daemon, folder):
    result = await daemon.tool("plugin_activate", name=await approved_plugin(daemon, folder))
    assert result["success"], result


def skill_folder(root, script, name="job", **definition):
    (folder := root / name).mkdir(parents=True, exist_ok=True)
    (folder / "run.sh").write_text(script)
    fields = {"name": name, "description": "Does a job.", "command": ["run.sh"], **definition}
    (folder / "skill.json").write_text(json.dumps(fields))
    return folder


async def approved_skill(daemon, folder, **fields):
    skill = await daemon.api("POST", "/skills", {"path": str(folder), **fields})
    await daemon.api("POST", f"/approvals/{skill['sha256']}")
    return skill


def has_ended(pid_file):
    try:
        return " Z " in Path("/proc", pid_file.read_text().strip(), "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return pid_file.exists()
