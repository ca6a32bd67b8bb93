"""A server as a child process, with one message a line on its stdin and stdout."""

from collections import deque
from collections.abc import Callable, Container, Sequence
from functools import partial

import trio

from mcpd.connection.failures import Bug, Failure, OverLimit, exited
from mcpd.connection.transports.base import Outgoing
from mcpd.poller import Poller
from mcpd.process.child import Child
from mcpd.protocol.budget import Budget
from mcpd.protocol.framing import LineFramer, Oversized, join_lines
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.output import OutputLog

EXIT_GRACE = 0.5
"""A dying process closes its pipes a moment before its exit status can be had."""
RECALLABLE = 2048
"""More requests than a pipe can hold."""


class StdioTransport:
    """Its tasks outlive the actor's, since a server's last words come while it is being ended."""

    name = "stdio"
    has_headers = False
    hears_since = 0.0

    def __init__(
        self,
        child: Child,
        tasks: TaskSupervisor,
        poller: Poller,
        output: OutputLog,
        budget: Budget,
        *,
        message_size: int,
        stop_timeout: float,
    ) -> None:
        self.pid = child.pid
        self.poller = poller
        self.shortcut: Callable[[Sequence[bytes | Oversized]], bool] | None = None
        """Takes messages in place of `receive`, and says whether that should return even so."""
        self._child = child
        self._stdin, self._stdout, self._stderr = child.stdin, child.stdout, child.stderr
        self._framer = LineFramer(message_size)
        self._account = budget.open_account(self._evict)
        self.stop_timeout = stop_timeout
        self._enforcing = trio.CancelScope()
        self._stderr_drained = trio.Event()
        self._broken = False
        self._is_ending = False
        self._polling = trio.CancelScope()
        self._unsent: memoryview | None = None
        self._request_starts: deque[tuple[int, int]] = deque(maxlen=RECALLABLE)
        for job in (partial(self._drain_stderr, output), self._watch_exit, self._enforce_limits):
            tasks.start_temporary("process", job, on_bug=self._break)

    def agree(self, revision: str) -> None:
        pass

    def has_read_all(self) -> bool:
        return self._stdin.written > 0 and not self._stdin.unread

    async def send(self, batch: Sequence[Outgoing]) -> None:
        if not self.send_nowait(batch):
            await self.flush()

    def send_nowait(self, batch: Sequence[Outgoing]) -> bool:
        """Return whether the pipe took it all. If not, `flush` must come before the next batch."""
        offset = self._stdin.written
        for message in batch:
            self._request_starts.append((offset, message.id))
            offset += len(message.data) + 1
        data = join_lines([message.data for message in batch])
        try:
            sent = self._stdin.write_nowait(data)
        except BrokenPipeError:
            sent = 0  # `flush` will meet it again, and can wait for the cause
        if sent < len(data):
            self._unsent = memoryview(data)[sent:]
        return self._unsent is None

    async def flush(self) -> None:
        unsent, self._unsent = self._unsent, None
        try:
            if unsent is not None:
                await self._stdin.write(unsent)
        except BrokenPipeError:
            # If it has died, the reader delivers its last replies and says so first.
            await trio.sleep(2 * EXIT_GRACE)
            raise Failure("closed its input") from None

    async def receive(self) -> Sequence[bytes | Oversized]:
        if not self._is_ending:
            with trio.CancelScope() as self._polling:
                return await self.poller.attend(self._stdout, self._take)
        data = await self._stdout.read()
        if not data and not self._framer.buffered:
            raise await self._ending()
        return self._cut(data or b"\n")

    def recall(self) -> Container[int]:
        # This is why a call that races with a crash can be answered, instead of "may have run".
        # One that was read in part is not recalled: it may be what killed the server.
        self._stdin.take_back()
        return {request for start, request in self._request_starts if start >= self._stdin.written}

    async def aclose(self, *, graceful: bool) -> None:
        patience = self.stop_timeout if graceful else 0
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._discard_stdout)
                await self._child.end(patience=patience, grace=self.stop_timeout)
                nursery.cancel_scope.cancel()
            self._stderr.finish()
            with trio.move_on_after(EXIT_GRACE):
                await self._stderr_drained.wait()
        self._child.close()
        self._account.close()
        self._enforcing.cancel()

    def _take(self, data: bytes) -> Sequence[bytes | Oversized] | None:
        if not data:
            self._is_ending = True
            return ()
        if self.shortcut is None:
            return self._cut(data)
        return () if self.shortcut(self._cut(data)) else None

    def _cut(self, data: bytes) -> Sequence[bytes | Oversized]:
        frames = self._framer.feed(data)
        if change := self._framer.buffered - self._account.held:
            self._account.adjust(change)
        return frames

    def _finish_stdout(self) -> None:
        self._is_ending = True
        self._polling.cancel()
        self._stdout.finish()

    async def _drain_stderr(self, output: OutputLog) -> None:
        try:
            while data := await self._stderr.read():
                output.write(data)
        finally:
            self._stderr_drained.set()

    async def _watch_exit(self) -> None:
        await self._child.wait()
        self._finish_stdout()

    async def _enforce_limits(self) -> None:
        with self._enforcing:
            await self._child.enforce_limits()

    def _break(self) -> None:
        """Without one of its tasks the server would block on stderr, or run past its limits."""
        self._broken = True
        self._finish_stdout()

    async def _ending(self) -> Failure:
        if self._broken:
            return Bug()
        with trio.move_on_after(EXIT_GRACE):
            await self._child.wait()
        status = self._child.status
        if status is None:
            return Failure("closed its output")
        with trio.move_on_after(0.02):  # a grandchild may keep stderr open
            await self._stderr_drained.wait()
        excess = self._child.excess
        return exited(status) if excess is None else OverLimit(excess.what, excess.hint)

    async def _discard_stdout(self) -> None:
        """A server that is blocked on a full pipe would never notice that it should exit."""
        while await self._stdout.read():
            pass

    def _evict(self) -> None:
        self._framer.discard_line()
        self._account.adjust(-self._account.held)
