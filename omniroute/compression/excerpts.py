"""Parts of a stored text, by line or by pattern, in time linear in its size."""

from omniroute.base.errors import invalid

MAX_MATCHES = 1000
MAX_PATTERN_MEMORY_BYTES = 1 << 20


def head(content: bytes, count: int) -> bytes:
    return line_range(content, 1, count)


def tail(content: bytes, count: int) -> bytes:
    """A final line break ends the last line, as it does for `tail`, and starts no new one."""
    body = content.removesuffix(b"\n")
    return b"\n".join(body.rsplit(b"\n", count)[-count:]) + content[len(body) :]


def line_range(content: bytes, first: int, last: int) -> bytes:
    if first > last:
        raise invalid("start", "is greater than end")
    return b"\n".join(content.split(b"\n", min(last, len(content)))[first - 1 : last])


def grep(content: bytes, pattern: str) -> tuple[dict[int, bytes], bool]:
    """The matching lines by their numbers, and whether more would have matched."""
    import re2

    options = re2.Options()
    options.never_nl, options.never_capture, options.log_errors = True, True, False
    options.max_mem = MAX_PATTERN_MEMORY_BYTES
    try:
        regex = re2.compile(b"(?m)" + pattern.encode(), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise invalid(
            "pattern", f"is not an RE2 pattern, which has no lookaround or backreference: {problem}"
        ) from None
    content = content.replace(b"\r\n", b"\n")
    lines: dict[int, bytes] = {}
    position, number = 0, 1
    while position < len(content) and (found := regex.search(content, position)):
        if len(lines) == MAX_MATCHES:
            return lines, True
        start = content.rfind(b"\n", position, found.start()) + 1 or position
        if start == len(content):
            break
        end = content.find(b"\n", found.start())
        end = len(content) if end < 0 else end
        number += content.count(b"\n", position, start)
        lines[number] = content[start:end]
        position, number = end + 1, number + 1
    return lines, False
