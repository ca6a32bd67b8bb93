"""mcpd beside its peers, in alternating rounds."""

import asyncio
import statistics
from collections import defaultdict
from contextlib import suppress
from time import perf_counter

from tests.benchmarks.speed import clients
from tests.benchmarks.speed.contenders import CONTENDERS, bare_server, mcpd
from tests.benchmarks.speed.load import MEGABYTE, PLAIN, PROSE, echo, load, tools_of

CLIENTS = 16
SECONDS = 2.0

RATE, LATENCY, CPU = "calls/s", "latency µs", "CPU µs/call"
IDLE, MEMORY, SHARE = "idle RSS MB", "RSS MB", "PSS MB"
LARGE, LARGE_PROSE, SERVERS = "1 MB ms", "1 MB of prose ms", "servers"


async def race(rounds, names=tuple(CONTENDERS)):
    """Return every round's figure, by contender and column."""
    figures = {name: defaultdict(list) for name in names}
    for number in range(rounds):
        for name in reversed(names) if number % 2 else names:
            async with CONTENDERS[name]() as running, asyncio.timeout(120):
                for column, figure in (await _measure(running)).items():
                    figures[name][column].append(figure)
    return figures


async def _measure(running):
    first = await running.connect()
    tools = await tools_of(first)
    await echo(first, tools[0])
    idle = running.memory() / 1e6
    crowd = [first, *[await running.connect() for _ in range(CLIENTS - 1) if running.pids]]
    await load(crowd, tools, SECONDS / 2)  # for compilers and caches
    figures = {LATENCY: (await load(crowd[:1], tools, SECONDS)).median * 1e6}
    if running.pids:
        before = running.cpu_time()
        done = await load(crowd, tools, SECONDS)
        figures[RATE], figures[CPU] = done.rate, (running.cpu_time() - before) / done.calls * 1e6
        figures[IDLE], figures[MEMORY] = idle, running.memory() / 1e6
        figures[SHARE] = running.memory("pss") / 1e6
        figures[SERVERS] = len(running.servers())
    with suppress(clients.Refused):
        for column, filler in ((LARGE, PLAIN), (LARGE_PROSE, PROSE)):
            done = await load(crowd[:1], tools, SECONDS / 2, MEGABYTE, filler)
            figures[column] = done.median * 1e3
    for client in crowd:
        client.close()
    return figures


async def recovery(rounds):
    """The ms from a kill to the next answer, and those from a bare launch to the first one."""
    through, alone = [], []
    for _ in range(rounds):
        async with mcpd("ws") as running:
            client = await running.connect()
            (tool,) = await tools_of(client)
            await echo(client, tool)
            (server,) = running.servers()
            began = perf_counter()
            server.kill()
            await echo(client, tool)
            through.append(perf_counter() - began)
            client.close()
        began = perf_counter()
        async with bare_server() as running:
            await echo(await running.connect(), "echo")
            alone.append(perf_counter() - began)
    return statistics.median(through) * 1e3, statistics.median(alone) * 1e3
