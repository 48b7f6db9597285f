"""Request bodies. Each has one `SLOT`, which the sender fills with a fresh value so that no cache can answer."""

import json

SLOT = b"@slot@"
PROMPT = f"Request {SLOT.decode()}: say hello."
SYSTEM = "You are a coding agent. Read the code before you change it, and run the tests after.\n" * 100
TOOL_COUNT = 30


def encode(**fields):
    return json.dumps(fields, separators=(",", ":")).encode()


def tools():
    for number in range(TOOL_COUNT):
        properties = {name: {"type": "string", "description": f"The {name} to use."} for name in ("path", "pattern")}
        schema = {"type": "object", "properties": properties, "required": ["path"]}
        yield f"tool_{number}", f"Tool {number} reads part of the workspace and reports what it found. " * 12, schema


def tool_exchanges(count):
    """Source code as the results, because its quotes and line ends are what make JSON slow."""
    for number in range(count):
        lines = (f'    total_{line} = lookup("entry {number}", {line}) + offset  # step {line}' for line in range(100))
        yield f"call_{number}", f"tool_{number % TOOL_COUNT}", {"path": f"src/module_{number}.py"}, "\n".join(lines)


def small_chat(model, stream=False):
    return encode(model=model, stream=stream, messages=[{"role": "user", "content": PROMPT}])


def agent_chat(model, exchanges=40):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Fix the failing test."}]
    for call_id, name, arguments, result in tool_exchanges(exchanges):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    messages.append({"role": "user", "content": PROMPT})
    functions = [
        {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
        for name, description, schema in tools()
    ]
    return encode(model=model, stream=True, stream_options={"include_usage": True}, tools=functions, messages=messages)


def agent_messages(model):
    messages = [{"role": "user", "content": "Fix the failing test."}]
    for call_id, name, arguments, result in tool_exchanges(40):
        call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        messages.append({"role": "assistant", "content": [call]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
        )
    messages[-1]["content"].append({"type": "text", "text": PROMPT})
    declared = [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools()]
    return encode(model=model, stream=True, max_tokens=4096, system=SYSTEM, tools=declared, messages=messages)
