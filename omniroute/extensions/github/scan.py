"""Looks for code that hides or spawns things, and for credentials."""

from functools import cache
from typing import Any

_ASSIGNED = r"""["']?[ \t]*[:=][ \t]*["'][^"'\s]{4,}["']"""
# A finding shows only a rule's first group, which holds fixed words alone: the text around a match may be a secret.
_RULES = {
    "eval of encoded text": r"(?i)\b(eval)\b[^\n]*(?:base64|b64decode|atob\s*\()",
    "exec of encoded text": r"(?i)\b(exec)\s*\([^\n]*(?:base64|b64decode|atob\s*\()",
    "shell command": r"\b(os\.system|os\.popen|child_process)\b",
    "subprocess": r"\b(subprocess\.(?:Popen|run|call|check_call|check_output))\s*\(",
    "PowerShell expression": r"(?i)\b(Invoke-Expression)\b",
    "download piped to a shell": r"\b(curl|wget)\b[^\n]*\|[ \t]*(?:sudo[ \t]+)?(?:ba|z)?sh\b",
    "private key": r"-----(BEGIN) [A-Z ]*PRIVATE KEY",
    "SSH key file": r"\b(id_(?:rsa|ed25519|ecdsa))\b",
    "password": rf"(?i)(password){_ASSIGNED}",
    "API key": rf"(?i)(api[_-]?key){_ASSIGNED}",
    "secret": rf"(?i)(secret)(?:[_-]?(?:access[_-]?)?key)?{_ASSIGNED}",
    "provider key": r"\b(sk-)[\w-]{20,}",
    "GitHub token": r"\b(gh[pousr]_|github_pat_)\w{36,}",
}


@cache
def _compiled() -> dict[str, Any]:
    import re2

    return {label: re2.compile(rule.encode()) for label, rule in _RULES.items()}


def scan(content: bytes) -> list[dict[str, str]]:
    """It blocks, for a time linear in the content. Each rule gives its first match."""
    findings = []
    for label, rule in _compiled().items():
        if found := rule.search(content):
            line = content.count(b"\n", 0, found.start()) + 1
            findings.append({"pattern": label, "context": f"line {line}: {found[1].decode()}…"})
    return findings
