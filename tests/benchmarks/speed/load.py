"""Closed loops of calls. Every reply is compared with what was sent."""

import asyncio
import itertools
import statistics
from time import perf_counter
from typing import NamedTuple

SMALL = 100
MEGABYTE = 10**6
PLAIN = "x"
PROSE = 'Real text has [brackets], "quotes" and the ends of lines, which JSON must escape.\n'

_serials = itertools.count()


class Load(NamedTuple):
    calls: int
    seconds: float
    median: float
    """The seconds that a call took."""

    @property
    def rate(self):
        return self.calls / self.seconds


async def echo(client, tool, size=SMALL, filler=PLAIN):
    """Make one call with a text that no other call has, and return how long it took."""
    text = f"{next(_serials)}{filler * (size // len(filler) + 1)}"[:size]
    began = perf_counter()
    result = await client.request("tools/call", name=tool, arguments={"text": text})
    took = perf_counter() - began
    assert result["content"][0]["text"] == text, str(result)[:200]
    return took


async def load(clients, tools, seconds, size=SMALL, filler=PLAIN):
    """Each client calls again as soon as it has its answer. They take the tools in turn."""
    times, turns, began = [], itertools.cycle(tools), perf_counter()

    async def keep_calling(client):
        while perf_counter() < began + seconds:
            times.append(await echo(client, next(turns), size, filler))

    await asyncio.gather(*map(keep_calling, clients))
    return Load(len(times), perf_counter() - began, statistics.median(times))


async def tools_of(client):
    names, page = [], {}
    while True:
        result = await client.request("tools/list", **page)
        names += [tool["name"] for tool in result["tools"]]
        if not result.get("nextCursor"):
            return names
        page = {"cursor": result["nextCursor"]}
