"""A run of every command."""

import json
from functools import partial

from tests.docs.declared import COMMANDS
from tests.support.extensions import skill_folder

# A name in braces is filled in from the inputs, or by `find` just before it is needed.
SCRIPT = """
    status; doctor; token; completion bash; dashboard --no-open; connect codex; ask Hello --model c1; explain; cost
    replay --since 7d; call cache_stats; compress; guardrails test {line}; guardrails set --max-images 3
    providers add new --base-url {upstream} --api-key-env KEY; providers add-key new second --api-key-env KEY
    providers edit new --max-concurrent 3; providers reset new; providers remove new
    models set p1/new --input-price 1; models remove p1/new; models sync
    combos create new {members}; combos edit new --strategy random; combos remove new
    keys create new; keys edit new --daily-usd 5; keys remove new
    budget set --daily-usd 100000; budget clear-guard owner; settings set mcpEnabled true
    compression enable; compression set enabled=true; compression disable; mcp restart; mcp disable; mcp enable
    sources set local-corpus rootPath={home}/documents; sources remove local-corpus
    plugins new {home}/fresh; plugins install {home}/fresh; approvals approve {waiting}; plugins activate keep-private
    plugins config keep-private; plugins deactivate keep-private; plugins uninstall keep-private
    skills add {skill}; approvals approve {waiting}; skills disable job; skills enable job; skills run job
    approvals revoke {approved}; skills remove job
    agents sources jules; agents create jules acme/app {line} --approve-plan; agents status {task}
    agents approve {task}; agents message {task} {line}; agents remove {task} --force
    agents create cursor-cloud acme/app {line}; agents cancel {task}
    config export; config diff {home}/set-up.toml; config apply {home}/set-up.toml; config undo {change}
    import {home}/litellm.yaml --dry-run; log backup {home}/backup; log tail; log export
    radar sync; radar import {home}/radar.json --signature {signature}; proxies import {home}/proxies.txt
    gamification grant key1 5; gamification transfer key1 1; gamification redeem {code} --key key1
    gamification revoke {code}; gamification servers add lab {url} --token-env KEY; gamification servers sync
    gamification servers show lab; gamification servers remove lab
"""


def write_inputs(stage):
    feed, signature = stage.radar(3)
    deployment = {"api_base": stage.upstream, "api_key": "os.environ/KEY"}
    deployments = [
        {"model_name": f"group{n // 4}", "litellm_params": deployment | {"model": f"openai/model-{n}"}}
        for n in range(20 * stage.scale)
    ]
    (stage.home / "radar.json").write_bytes(feed)
    (stage.home / "proxies.txt").write_text(stage.proxies())
    (stage.home / "litellm.yaml").write_text(json.dumps({"model_list": deployments}))
    return {
        "home": stage.home,
        "url": stage.peer.origin,
        "upstream": stage.upstream,
        "signature": signature,
        "skill": skill_folder(stage.home, "echo {}"),
        "line": "-".join(stage.text(1000 * stage.scale).split()),
        "members": " ".join(stage.members(10 * stage.scale)),
    }


async def find(stage, line):
    if "{code}" in line:
        return {"code": (await stage.api("POST", "/gamification/invites", {}))["code"]}
    if "{task}" in line:
        return {"task": (await stage.api("GET", "/v1/agents/tasks"))["data"][0]["id"]}
    if "{change}" in line:
        return {"change": (await stage.api("GET", "/changes"))["changes"][0]["position"]}
    if line.startswith("approvals"):
        return {each["status"]: each["sha256"] for each in (await stage.api("GET", "/approvals"))["approvals"]}
    return {}


async def commands(stage, not_timed):
    inputs, environ = write_inputs(stage), {"KEY": "sk-of-the-stand-in"}

    async def run(line):
        name = max((name for name in COMMANDS if f"{line} ".startswith(f"{name} ")), key=len)
        words = line.format_map(inputs | await find(stage, line)).split()
        stdin = stage.text().encode() if name == "compress" else b""
        output = await stage.time(name, partial(stage.shell.run, *words, stdin=stdin, **environ))
        if name == "config export":
            (stage.home / "set-up.toml").write_text(output.replace("outputPrice = 40", "outputPrice = 41"))

    for line in SCRIPT.strip().replace("\n", ";").split(";"):
        await run(line.strip())
    for name, command in COMMANDS.items():
        if name not in stage.timings | not_timed and not any(each.required for each in command.params):
            await run(name)
    return COMMANDS
