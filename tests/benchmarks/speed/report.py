"""The figures as Markdown tables, and as a chart."""

from html import escape
from statistics import median

from tests.benchmarks.speed.race import IDLE, LARGE, LARGE_PROSE, LATENCY, MEMORY, RATE, SHARE

_HTTP_PEERS = ("supergateway, HTTP", "mcp-proxy, HTTP", "FastMCP, HTTP", "ContextForge, HTTP")
_PIPE = ("supergateway, websocket",)
_LISTENERS = ("mcpd, Unix socket", "mcpd, websocket", "mcpd, HTTP")

# What is compared, for whom, with the best of whom, and the ratio aimed at.
TARGETS = [
    (RATE, "mcpd, HTTP", _HTTP_PEERS, 10),
    (LATENCY, "mcpd, HTTP", _HTTP_PEERS, 0.3),
    (RATE, "mcpd, Unix socket", _PIPE, 1),
    (RATE, "mcpd, websocket", _PIPE, 1),
    *((LARGE, listener, ("the server alone",), 1.5) for listener in _LISTENERS),
    *((LARGE_PROSE, listener, ("the server alone",), 1.5) for listener in _LISTENERS),
    *((memory, "mcpd, HTTP", _HTTP_PEERS + _PIPE, 1) for memory in (IDLE, MEMORY, SHARE)),
]


def table(rows):
    """`rows` maps a name to its cells, by column."""
    columns = list(max(rows.values(), key=len))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(cells.get(it, "") for it in columns)] for name, cells in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def with_spread(samples):
    """The median, and half the distance between the extremes."""
    spread = (max(samples) - min(samples)) / 2 / median(samples)
    return number(median(samples)) + (f" ±{spread:.0%}" if spread >= 0.005 else "")


def ratios(figures):
    """Each ratio is taken within a round, where both sides had much the same machine."""
    rows = {}
    for column, own, rivals, target in TARGETS:
        best = max if column == RATE else min
        rival = best(rivals, key=lambda name: median(figures[name][column]))
        pairs = zip(figures[own][column], figures[rival][column], strict=True)
        samples = [ours / theirs for ours, theirs in pairs]
        rows[f"{own}: {column}"] = {
            "against": rival,
            "ratio": with_spread(samples),
            "target": f"{'≥' if column == RATE else '≤'} {target}",
            "met": "yes" if best(median(samples), target) == median(samples) else "no",
        }
    return rows


def chart(figures):
    """An SVG of calls per second."""
    rates = {name: median(cells[RATE]) for name, cells in figures.items() if RATE in cells}
    height = 26 * len(rates) + 44
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {height}" width="680"',
        '  font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Calls per second, 16 clients</text>',
    ]
    for place, name in enumerate(sorted(rates, key=rates.get, reverse=True)):
        top, width = 36 + 26 * place, 420 * rates[name] / max(rates.values())
        colour = "#3b5bdb" if name.startswith("mcpd,") else "#9aa3af"
        parts += [
            f'<text x="182" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="190" y="{top}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{196 + width:.0f}" y="{top + 14}">{number(rates[name])}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
