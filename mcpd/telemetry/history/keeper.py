"""Gathers ended calls on the event loop, and has a thread write them.

A call pays for one entry in a dictionary. Whatever becomes of the file, only queries wait for
it; calls that can't be written, or that pile up meanwhile, are counted and let go.
"""

import time
from pathlib import Path
from typing import Any

import trio

from mcpd.protocol.history import HistoryPage
from mcpd.telemetry.database import UnusableFile
from mcpd.telemetry.events import Event, EventStream
from mcpd.telemetry.history.table import (
    LARGEST_BATCH,
    Batch,
    CallOrigin,
    CallQuery,
    CallTable,
    PackedCall,
)
from mcpd.telemetry.write_behind import Losses, WriteBehind

MOST_BATCHES = 32
BATCH_BYTES = 1 << 20


class History:
    def __init__(self, path: Path, events: EventStream, keep: float, most_bytes: int) -> None:
        self.path = path
        self.losses = Losses(events, f"The history {path}", "Calls")
        self.writer = WriteBehind(self._write)
        self._table = CallTable(path)
        self._events = events
        self._keep = keep
        self._most_bytes = most_bytes
        self._groups: dict[tuple[Any, ...], list[PackedCall]] = {}
        self._count = self._bytes = 0
        """Of the batch that is being gathered in `_groups`."""
        self._batches: list[Batch] = []
        self._backlog = 0.0
        """How many full batches they come to. Each session's end seals one, however small."""
        self._readers = trio.CapacityLimiter(2)

    def add(self, event: Event, arguments: str | None = None, result: str | None = None) -> None:
        """The event has been emitted, and the values redacted."""
        entry = PackedCall(
            self._count,
            event.call_id or 0,
            event.time,
            event.duration_ms or 0.0,
            event.wait_ms or 0.0,
        )
        if event.outcome != "ok" or event.trace_id or arguments or result:
            entry.outcome, entry.sent = event.outcome or "", event.sent is not False
            entry.trace_id, entry.error = event.trace_id, event.error
            entry.arguments, entry.result = arguments, result
            self._bytes += len(arguments or "") + len(result or "")
        key = (
            event.is_error,
            event.server,
            event.tool,
            event.client,
            event.app,
            event.project,
            event.workflow,
            event.run_id,
            event.task_id,
            event.tenant,
        )
        group = self._groups.get(key)
        if group is None:
            self._groups[key] = [entry]
            self.writer.wake()
        else:
            group.append(entry)
        self._count += 1
        if self._count == LARGEST_BATCH or self._bytes > BATCH_BYTES:
            self._seal()

    def __call__(self, event: Event) -> None:
        if event.type == "session_closed":
            self._seal()  # while its secrets are still known

    async def find(self, query: CallQuery) -> HistoryPage:
        """Raises `UnusableFile`."""
        await self.writer.catch_up()
        return await trio.to_thread.run_sync(
            self._table.find, query, abandon_on_cancel=True, limiter=self._readers
        )

    async def close(self) -> None:
        await self.writer.catch_up()
        await trio.to_thread.run_sync(self._table.file.close, abandon_on_cancel=True)

    async def _write(self) -> None:
        self._seal()
        batches, self._batches, self._backlog = self._batches, [], 0.0
        try:
            await trio.to_thread.run_sync(self._append, batches, abandon_on_cancel=True)
        except UnusableFile as cause:
            self.losses.add(sum(len(group) for it in batches for _, group in it), str(cause))

    def _append(self, batches: list[Batch]) -> None:
        if batches or self.path.exists():
            self._table.append(batches, time.time() - self._keep, self._most_bytes)

    def _seal(self) -> None:
        groups, count = self._groups, self._count
        fullness = max(count / LARGEST_BATCH, self._bytes / BATCH_BYTES)
        self._groups, self._count, self._bytes = {}, 0, 0
        if self._backlog >= MOST_BATCHES:
            self.losses.add(count, "it is too slow")
        elif groups:
            self._backlog += fullness
            self._batches.append([(self._origin(key), group) for key, group in groups.items()])

    def _origin(self, key: tuple[Any, ...]) -> CallOrigin:
        *facts, tenant = key
        if tenant is not None:
            labels = tenant.session, tenant.app_id, tenant.user_id
            facts += [*(it and self._events.clean_name(it) for it in labels), tenant.broker]
        return CallOrigin(*facts)
