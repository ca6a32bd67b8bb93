"""Running long work, written as `protocol.steps` describes, beside everyone else's.

Between slices the work sleeps, where a checkpoint might seem enough. Another client's call takes
several passes of the loop, and an answer from its server in between. With a slice in every pass
it would wait for all of those slices.
"""

from time import perf_counter, thread_time
from typing import TypeVar

import trio

from mcpd.protocol.steps import Steps

T = TypeVar("T")

SLICE = 0.005
"""Seconds of work after which others get their turn."""
LONGEST_REST = 0.03


async def rest(worked: float) -> None:
    """Leave the loop to others after `worked` seconds of holding it."""
    await trio.sleep(min(worked / 3, LONGEST_REST))


class Pacer:
    """Runs jobs in slices. Its jobs take turns, so a thousand hold the loop no longer than one."""

    def __init__(self) -> None:
        self.worked = 0.0
        """Seconds, of all its jobs so far."""
        self._rested_at = 0.0
        self._idled_before = _idled()
        self._turn = trio.Lock()

    async def run(self, steps: Steps[T]) -> T:
        if _idled() - self._idled_before > SLICE:  # which was as good as a rest
            self._rested_at = self.worked
        while True:
            if self._is_due():
                async with self._turn:
                    if self._is_due():
                        await rest(self.worked - self._rested_at)
                        self._rested_at = self.worked
            began = perf_counter()
            try:
                next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self.worked += perf_counter() - began
                self._idled_before = _idled()

    def _is_due(self) -> bool:
        return self.worked - self._rested_at > SLICE


def _idled() -> float:
    """A clock that runs while the event loop's thread doesn't.

    That is mostly for want of work. If it was for want of a core, one slice goes without its rest.
    """
    return perf_counter() - thread_time()


_for_requests: trio.lowlevel.RunVar[Pacer] = trio.lowlevel.RunVar("pacer")


async def paced(steps: Steps[T]) -> T:
    """Run work for a request, in turns with all other such work in the daemon."""
    try:
        pacer = _for_requests.get()
    except LookupError:
        pacer = Pacer()
        _for_requests.set(pacer)
    return await pacer.run(steps)
