"""`make bench`: mcpd beside its peers, its recovery from a crash, and how its costs grow."""

import argparse
import asyncio
import sys
from pathlib import Path

import psutil

from tests.benchmarks.speed import history, report, windows
from tests.benchmarks.speed.features import change_cost, policy_cost
from tests.benchmarks.speed.growth import cost_of_more_servers, growth
from tests.benchmarks.speed.race import race, recovery

PARTS = ("peers", "crash", "growth", "history", "policy", "npx", "windows")


async def measure(parts, rounds, chart):
    if "peers" in parts:
        figures = await race(rounds)
        print(report.table(_spelled(figures, report.with_spread)))
        print(report.table(report.ratios(figures)), flush=True)
        if chart:
            chart.write_text(report.chart(figures), encoding="utf-8")
    if "crash" in parts:
        through, alone = await recovery(3 * rounds)
        print(f"From a kill to the next answer: {through:.0f} ms.")
        print(f"The server's own start: {alone:.0f} ms. The target is at most 50 more.\n")
    if "growth" in parts:
        print(report.table(_spelled(await growth(), report.number)))
        ratio = report.with_spread(await cost_of_more_servers(2 * rounds))
        print(f"A call's CPU with 100 servers over that with 10: {ratio}. The target is 1.15.")
    if "history" in parts:
        ratio = report.with_spread(await history.cost(2 * rounds))
        print(f"A call's CPU with history over that without: {ratio}. The target is 1.1.\n")
        times, size, growth_mb = await history.search()
        print(report.table(_spelled(times, report.number)))
        print(f"The target is 200. The file has {size:.0f} MB; the daemon grew by {growth_mb:.1f}.")
    if "policy" in parts:
        ratio = report.with_spread(await policy_cost(2 * rounds))
        print(f"A call's CPU with ten rules over that with none: {ratio}. The target is 1.1.")
    if "npx" in parts:
        print(report.table(await asyncio.to_thread(windows.one_server, 2 * rounds)))
    if "windows" in parts:
        print(report.table(await asyncio.to_thread(windows.six_windows, rounds)))


async def compare(checkout, rounds):
    for scheme in ("unix", "ws", "http", "stateless"):
        ratio = report.with_spread(await change_cost(checkout, scheme, rounds))
        print(f"A call's CPU here over that in {checkout}, for {scheme}: {ratio}.", flush=True)


def _checkout(text):
    if not Path(text, "mcpd", "__main__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is no checkout of mcpd")
    return Path(text).resolve()


def _spelled(figures, spell):
    return {name: {it: spell(cells[it]) for it in cells} for name, cells in figures.items()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--chart", type=Path, metavar="FILE.svg")
parser.add_argument("--against", type=_checkout, metavar="CHECKOUT", help="only compare with it")
options = parser.parse_args()
if any(link.isup for name, link in psutil.net_if_stats().items() if name != "lo"):
    sys.exit("Some peers listen on every interface. `make bench` gives them only loopback.")
if options.against:
    asyncio.run(compare(options.against, options.rounds))
else:
    asyncio.run(measure(options.only or PARTS, options.rounds, options.chart))
