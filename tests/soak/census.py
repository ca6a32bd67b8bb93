"""What the daemon holds once its clients have gone, read from the kernel and the interpreter."""

import asyncio
import json
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually_sync
from tests.harness.processes import living_at
from tests.soak.connections import open_unix
from tests.soak.stage import SHARED

PATIENCE = 60
GAUGES_OF_WORK = ("mcpd_clients", "mcpd_sessions", "mcpd_requests_in_flight")
LATE_LABELS = ("outcome", "status")
"""Their values are few, and a series for each appears when it first happens."""

BURST = 256
RING = 2048
"""How many of its last requests the daemon remembers for each process."""
SPARE_BLOCKS = 20_000
SPARE_RESIDENT = 48 << 20


@dataclass
class Census:
    unrest: list
    """What an idle daemon should not have at all."""
    holdings: Counter
    """Descriptors, tasks and series, of which it should have no more than before."""
    objects: Counter
    blocks: int
    resident: int

    def count(self, kind):
        return sum(number for (it, _), number in self.holdings.items() if it == kind)

    def leftovers(self, baseline):
        extra = self.holdings - baseline.holdings
        return self.unrest + [f"{n} more of {kind} {name}" for (kind, name), n in extra.items()]

    def growth(self, baseline):
        if (blocks := self.blocks - baseline.blocks) > SPARE_BLOCKS:
            most = dict((self.objects - baseline.objects).most_common(5))
            yield f"The heap grew by {blocks:,} blocks. Among them: {most}"
        if (resident := self.resident - baseline.resident) > SPARE_RESIDENT:
            yield f"Resident memory grew by {resident >> 20} MiB."


async def measure(stage, baseline):
    census = await wait_at_rest(stage, baseline)
    if census.leftovers(baseline or census):
        return census
    await _fill_rings(stage)
    await stage.request("mcpd/history", limit=1)  # or thousands of those calls are still unwritten
    return await wait_at_rest(stage, baseline)


async def _fill_rings(stage):
    """Or the heap would show how long ago each server was restarted, and hide a small leak."""
    client = await open_unix(stage.daemon)
    for server in [*SHARED, stage.passing] * (RING // BURST):
        for number in stage.ledger.take_numbers(BURST):
            params = {"name": f"{server}__run", "arguments": {"number": number}}
            client.send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
        async with asyncio.timeout(PATIENCE):
            for _ in range(BURST):
                await client.receive()
    client.close()


async def wait_at_rest(stage, baseline):
    """Return a census with nothing left over, or the last if none comes.

    Without a baseline it is held against the one before, so that nothing is caught midway.
    """
    deadline, previous = time.monotonic() + PATIENCE, None
    while True:
        census = await _take_census(stage)
        if baseline:
            settled = not census.leftovers(baseline)
        else:
            settled = previous and not census.unrest and census.holdings == previous.holdings
        if settled or time.monotonic() > deadline:
            return census
        previous = census
        await asyncio.sleep(0.5)


async def _take_census(stage):
    daemon = stage.daemon
    rows = (await stage.request("mcpd/servers/list"))["servers"]
    families = text_string_to_metric_families(daemon.get("/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    probed = _probe(daemon)
    holdings = Counter(("task", _timeless(name, stage)) for name in probed["tasks"])
    holdings.update(("descriptor", kind) for kind in _descriptors(daemon.process.pid))
    holdings.update({("series", _timeless(_series(it), stage)) for it in samples})
    unrest = [*_unsettled_servers(stage, rows), *_stray_processes(stage, rows)]
    unrest += [
        f"{it.name}{it.labels} at {it.value}"
        for it in samples
        if it.name in GAUGES_OF_WORK and it.value
    ]
    resident = psutil.Process(daemon.process.pid).memory_info().rss
    return Census(unrest, holdings, Counter(probed["objects"]), probed["blocks"], resident)


def _probe(daemon):
    path = daemon.home / "probe.json"
    path.unlink(missing_ok=True)
    daemon.process.send_signal(signal.SIGUSR1)
    eventually_sync(path.exists)
    return json.loads(path.read_text())


def _descriptors(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            yield str(link.readlink()).partition(":[")[0]


def _series(sample):
    labels = {key: value for key, value in sample.labels.items() if key not in LATE_LABELS}
    return f"{sample.name}{labels}"


def _timeless(name, stage):
    """The passing server of the moment stands for its forerunners, which must leave nothing."""
    return name.replace(stage.passing, "passing")


def _unsettled_servers(stage, rows):
    states = {row["name"]: row["state"] for row in rows}
    for name in states.keys() | stage.servers.keys():
        table = stage.servers.get(name)
        on_demand = table and (table.get("start") == "lazy" or "credentials" in table)
        if table is None or states.get(name) != ("idle" if on_demand else "ready"):
            yield f"server {name} in state {states.get(name)}"


def _stray_processes(stage, rows):
    """Those that have lost their parent are found by their HOME, and zombies by their parent."""
    daemon = stage.daemon
    owed = {daemon.process.pid, *(row["pid"] for row in rows)}
    owed |= {remote.process.pid for remote in stage.remotes.values()}
    for process in {*living_at(daemon.home), *psutil.Process(daemon.process.pid).children()}:
        with suppress(psutil.NoSuchProcess):
            status = process.status()
            command = "" if status == psutil.STATUS_ZOMBIE else " ".join(process.cmdline())
            wanted = process.pid in owed or "reaper.py" in command
            if not wanted or status in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED):
                yield f"process {process.pid}, {status}: {command}"
