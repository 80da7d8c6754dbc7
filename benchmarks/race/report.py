"""Formats results, `{workload: {column: cell}}`, as tables.

A cell holds either "error" or "seconds", "extra_mib" and "first_call_seconds".
"""

from statistics import geometric_mean

NOT_PEERS = ("primal", "enzpy")


def seconds(row, column):
    return row.get(column, {}).get("seconds")


def fastest_peer(row):
    timed = [column for column in row if column not in NOT_PEERS and seconds(row, column)]
    return min(timed, key=lambda column: seconds(row, column), default=None)


def ratio(row, column, base):
    top, bottom = seconds(row, column), seconds(row, base)
    return top / bottom if top and bottom else None


def enzpy_ratios(results):
    """The geometric mean of enzpy's time over each base's, and how many workloads it covers."""
    means = {}
    for label, base in (("enzyme", lambda row: "enzyme"), ("fastest peer", fastest_peer)):
        ratios = [r for row in results.values() if (r := ratio(row, "enzpy", base(row)))]
        means[label] = {"mean": geometric_mean(ratios) if ratios else None, "count": len(ratios)}
    return means


def number(value):
    return "-" if value is None else f"{value:.2f}" if value < 100 else f"{value:.0f}"


def show(cell, key, scale=1):
    if "error" in cell:
        return "absent" if cell["error"] == "absent" else "FAILED"
    return number(cell[key] * scale) if cell else "-"


def table(title, header, rows):
    lines = [[title, *header]] + [[name, *cells] for name, cells in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + "\n" for line in lines
    )


def render(results, columns):
    def measured(title, key, scale=1):
        rows = {w: [show(r.get(c, {}), key, scale) for c in columns] for w, r in results.items()}
        return table(title, columns, rows)

    ratios = {
        workload: [number(ratio(row, column, "enzyme")) for column in columns]
        + [fastest_peer(row) or "-", number(ratio(row, "enzpy", fastest_peer(row)))]
        for workload, row in results.items()
    }
    notes = [
        f"{workload}, {column}: {text}\n"
        for workload, row in results.items()
        for column, cell in row.items()
        if (text := cell.get("error") or cell.get("note")) and text != "absent"
    ]
    means = [
        f"enzpy/{label} {number(entry['mean'])} ({entry['count']} of {len(results)} workloads)"
        for label, entry in enzpy_ratios(results).items()
    ]
    parts = [
        measured("time, ms", "seconds", 1000),
        table("time / enzyme", [*columns, "fastest peer", "enzpy/fastest"], ratios),
        measured("extra MiB", "extra_mib"),
        measured("first call, s", "first_call_seconds"),
        "".join(notes),
        "geometric mean time ratio, lower is better: " + ", ".join(means),
    ]
    return "\n".join(filter(None, parts))
