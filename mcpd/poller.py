"""One task that reads for many sockets and pipes.

The plain way, a task for each connection that waits on its own socket, costs a scheduler pass and
a system call to arm the socket again for every message. A call would take six such passes, which
cost more than all else that is done for it. Here descriptors stay registered with one selector,
trio waits on that, and a single wake-up serves every client and server that has input.

A connection still has its own task, and that task still owns the socket. It lends the reading to
the poller with `attend`, and sleeps. The poller calls the connection's handler with each read,
and the handler must not wait: when it meets something that has to, it returns a value, which
wakes the owner with it. Writing is lent likewise, with `after_round`. A round reads all that has
input, so calls that arrive together reach their server in one write. Work that nobody waits for is
put off with `after_read`, but never past the next read, whose sender may have seen an answer.

Three rules keep connections apart. What a handler raises is raised in its owner's task and never
in the poller's, so a fault ends one connection. The loan ends at the very moment that the handler
returns something or the owner is cancelled, and not when the owner next runs: the poller may look
again before then, and would act on input out of order, or read what nobody will take. And however
much keeps arriving, the poller gives way to other tasks once its `TURN` is up.
"""

import selectors
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from time import perf_counter
from typing import Generic, NoReturn, Protocol, TypeVar

import trio

from mcpd.tasks import BugReporter, open_branch

T = TypeVar("T")

TURN = 0.002
MOST_LOOKS = 6
"""In one round. What comes in during a look can still join the same write to a server."""


class Readable(Protocol):
    def fileno(self) -> int: ...

    def receive_nowait(self) -> bytes | None:
        """None if nothing has come yet, and no bytes at the end."""


class _Loan(Generic[T]):
    """The reading of one source, while the poller has it."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        source: Readable,
        handle: Callable[[bytes], T | None],
    ) -> None:
        self._selector, self._source, self._handle = selector, source, handle
        self._owner = trio.lowlevel.current_task()
        self._descriptor = source.fileno()
        self._is_open = True
        self.outcome: T | Exception | None = None
        selector.register(self._descriptor, selectors.EVENT_READ, self._read)

    def abort(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._end()
        return trio.lowlevel.Abort.SUCCEEDED

    def _read(self) -> None:
        try:
            if self._is_open and (data := self._source.receive_nowait()) is not None:
                self.outcome = self._handle(data)
        except Exception as problem:
            self.outcome = problem
        if self.outcome is not None and self._is_open:  # the handler may have cancelled its owner
            self._end()
            trio.lowlevel.reschedule(self._owner)

    def _end(self) -> None:
        self._is_open = False
        self._selector.unregister(self._descriptor)


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._is_reading = False
        self._follow_ups: deque[Callable[[], None]] = deque()
        self._jobs: dict[Callable[[], None], None] = {}

    async def attend(self, source: Readable, handle: Callable[[bytes], T | None]) -> T:
        """Have `handle` called with each read, until it returns something or raises."""
        loan = _Loan(self._selector, source, handle)
        await trio.lowlevel.wait_task_rescheduled(loan.abort)
        assert loan.outcome is not None
        if isinstance(loan.outcome, Exception):
            raise loan.outcome
        return loan.outcome

    def after_read(self, job: Callable[[], None]) -> None:
        """Call `job`, which must not raise, once this read is handled. Outside one, do so now."""
        if self._is_reading:
            self._follow_ups.append(job)
        else:
            job()

    def after_round(self, job: Callable[[], None]) -> bool:
        """Have `job`, which must not raise, called once this round is over. False outside one."""
        if self._is_reading:
            self._jobs[job] = None
        return self._is_reading

    async def run(self) -> NoReturn:
        while True:
            await trio.lowlevel.wait_readable(self._selector.fileno())
            ends_at = perf_counter() + TURN
            while self._serve(ends_at) and perf_counter() < ends_at:
                pass

    def close(self) -> None:
        self._selector.close()

    def _serve(self, ends_at: float) -> bool:
        """One round. Return whether input was still coming at its end."""
        self._is_reading = True
        for _look in range(MOST_LOOKS):
            ready = self._selector.select(0)
            for key, _ in ready:
                key.data()
                while self._follow_ups:
                    self._follow_ups.popleft()()
            if not ready or perf_counter() > ends_at:
                break
        self._is_reading = False
        jobs, self._jobs = self._jobs, {}
        for job in jobs:
            job()
        return bool(ready)


@asynccontextmanager
async def open_poller(report_bug: BugReporter) -> AsyncIterator[Poller]:
    with closing(Poller()) as poller:
        async with open_branch(report_bug) as branch:
            branch.start_permanent("poller", poller.run)
            yield poller
