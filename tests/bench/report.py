"""The results, `{row: {contender: result}}`, as a Markdown table or as JSON."""

import json

from attrs import asdict

PRODUCT = "omniroute"


def ratio(row, results, peer):
    """How many times better the product did than the peer."""
    ours, theirs = (results[name].value if name in results else None for name in (PRODUCT, peer))
    if not (ours and theirs):
        return None
    return ours / theirs if row.more_is_better else theirs / ours


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def cell(result):
    if result is None:
        return "-"
    return result.status if result.value is None else figure(result.value)


def as_table(table, peers):
    lines = [["Workload", "Unit", PRODUCT, *(title for peer in peers for title in (peer, "ratio"))]]
    for row, results in table.items():
        line = [row.name, row.unit, cell(results.get(PRODUCT))]
        for peer in peers:
            times = ratio(row, results, peer)
            line += [cell(results.get(peer)), f"{figure(times)}x" if times else "-"]
        lines.append(line)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
    if peers:
        text += ["", f"A ratio above 1 is in favour of {PRODUCT}. A dash was not measured."]
    return "\n".join(text + failures(table))


def failures(table):
    rows_by_fault = {}
    for row, results in table.items():
        for name, result in results.items():
            if result.reason:
                rows_by_fault.setdefault((name, result.reason), []).append(row.name)
    return [f"\n{name} failed {', '.join(rows)}: {reason}" for (name, reason), rows in rows_by_fault.items()]


def as_json(table, peers):
    rows = [
        {
            "workload": row.name,
            "unit": row.unit,
            "results": {name: asdict(result) for name, result in results.items()},
            "ratios": {peer: ratio(row, results, peer) for peer in peers},
        }
        for row, results in table.items()
    ]
    return json.dumps(rows, indent=2)
