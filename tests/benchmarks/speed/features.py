"""What a feature, or a change, adds to the CPU of a call."""

import asyncio
from contextlib import AsyncExitStack

from mcpd.telemetry.write_behind import GATHERING
from tests.benchmarks.speed.contenders import mcpd
from tests.benchmarks.speed.load import load, tools_of
from tests.benchmarks.speed.race import CLIENTS, SECONDS

# The call is tried against the last four, and the very last allows it.
RULES = [
    *(f'tools = ["other{n}__*"]\naction = "deny"' for n in range(6)),
    'clients = ["intern-*"]\naction = "ask"',
    'projects = ["/srv/production"]\naction = "deny"',
    'arguments = { required = ["force"] }\naction = "deny"',
    'tools = ["echo__*"]\naction = "allow"',
]


async def policy_cost(rounds):
    policy = "".join(f"[[policy]]\n{rule}\n" for rule in RULES)
    return await cpu_ratios(mcpd("unix", more=policy), mcpd("unix"), rounds)


async def change_cost(checkout, scheme, rounds):
    """Each round has new daemons, as two of the same code differ by a few percent."""
    ratios = []
    for _ in range(rounds):
        ratios += await cpu_ratios(mcpd(scheme), mcpd(scheme, checkout=checkout), 1)
    return ratios


async def cpu_ratios(with_feature, without_feature, rounds):
    """For each round, the CPU of a call in one daemon over that in the other."""
    async with AsyncExitStack() as stack:
        pair = []
        for daemon in (with_feature, without_feature):
            running = await stack.enter_async_context(daemon)
            crowd = [await running.connect() for _ in range(CLIENTS)]
            for client in crowd:
                stack.callback(client.close)
            pair.append((running, crowd, await tools_of(crowd[0])))
        ratios = []
        for _ in range(rounds + 1):
            # At the same time, so that both meet the same noise.
            with_it, without = await asyncio.gather(*(_cpu_of_a_call(*it) for it in pair))
            ratios.append(with_it / without)
    return ratios[1:]


async def _cpu_of_a_call(running, crowd, tools):
    before = running.cpu_time()
    done = await load(crowd, tools, SECONDS)
    await asyncio.sleep(2 * GATHERING)
    return (running.cpu_time() - before) / done.calls
