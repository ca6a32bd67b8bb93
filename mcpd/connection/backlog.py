"""Messages that have been read from one connection, on their way to being handled."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Generic, TypeVar

import trio

from mcpd.connection.pacing import rest

T = TypeVar("T")

SlowWork = Callable[[], Awaitable[None]]
"""What a handler returns for a message that it can't deal with at once."""

MESSAGES_PER_TURN = 64
"""A flood gives way to other tasks this often."""
LONG_TURN = 0.01
"""A reader that took this long over small messages rests. A stream of plain calls doesn't."""


class Backlog(Generic[T]):
    """Handles them in order: most at once, in the poller, and the rest in the reader's task."""

    def __init__(self, handle: Callable[[T], SlowWork | None]) -> None:
        self._handle = handle
        self._messages: deque[T] = deque()
        self._before_next: SlowWork | None = None

    def add(self, arrived: Iterable[T]) -> bool:
        """Handle what one turn allows. Return whether anything is left for `finish`."""
        messages, wait = self._messages, self._before_next
        messages += arrived
        began, allowed = perf_counter(), MESSAGES_PER_TURN
        while wait is None and messages:
            wait = self._handle(messages.popleft())
            worked, allowed = perf_counter() - began, allowed - 1
            if worked > LONG_TURN:
                wait = wait or partial(rest, worked)
            elif not allowed:
                wait = wait or trio.lowlevel.checkpoint
        self._before_next = wait
        return wait is not None

    async def finish(self) -> None:
        while self._before_next is not None:
            wait, self._before_next = self._before_next, None
            await wait()
            self.add(())

    def clear(self) -> None:
        self._messages.clear()
