"""What one caller may have going at once."""

import trio

from mcpd.config.settings import Limits
from mcpd.protocol.errors import Kind, McpdError


class Quota:
    """A connection's, outside a tenant session. It bounds only its calls in flight."""

    def __init__(self, most_requests: int) -> None:
        self.in_flight = 0
        self.connections = 0
        self.subscriptions = 0
        self._most_requests = most_requests
        self._waiting: trio.lowlevel.ParkingLot | None = None

    @property
    def full(self) -> bool:
        return self.in_flight >= self._most_requests

    def admit_request(self) -> None:
        """Raise unless one more may be counted in `in_flight`."""
        if self.in_flight >= self._most_requests:
            raise overloaded(f"{self.in_flight:,} requests", "requests_in_flight")

    def admit_connection(self) -> None:
        """Raise unless one more may be counted in `connections`."""

    def release_request(self) -> None:
        self.in_flight -= 1
        if self._waiting:
            self.wake()

    def wake(self) -> None:
        if self._waiting:
            self._waiting.unpark_all()

    async def wait_woken(self) -> None:
        if self._waiting is None:
            self._waiting = trio.lowlevel.ParkingLot()
        await self._waiting.park()

    async def pace_step(self) -> None:
        """Wait until a workflow may make its next call."""


class SessionQuota(Quota):
    """A tenant's, over all of its connections. Its rate is a token bucket."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits.session_requests)
        self.instances: set[object] = set()
        self._limits = limits
        self._allowance = self._burst = 2.0 * limits.session_rate
        self._counted_at = trio.current_time()
        self._pacing = trio.StrictFIFOLock()

    def admit_request(self) -> None:
        self._earn()
        if self.full:
            raise _over_quota(f"{self.in_flight} requests in flight", "session_requests")
        if self._allowance < 1:
            raise _over_quota(f"{self._limits.session_rate} requests a second", "session_rate")
        self._allowance -= 1

    def admit_connection(self) -> None:
        if self.connections >= self._limits.session_connections:
            raise _over_quota(f"{self.connections} connections", "session_connections")

    def admit_instance(self, instance: object) -> None:
        if instance not in self.instances and len(self.instances) >= self._limits.session_instances:
            raise _over_quota(f"{len(self.instances)} running servers", "session_instances")
        self.instances.add(instance)

    async def pace_step(self) -> None:
        """Steps leave half of the bucket, or a long run would get its own caller refused."""
        async with self._pacing:
            self._earn()
            lacking = self._burst / 2 + 1 - self._allowance
            if lacking > 0:
                await trio.sleep(lacking / self._limits.session_rate)
                self._earn()
            self._allowance -= 1

    def _earn(self) -> None:
        now = trio.current_time()
        earned = (now - self._counted_at) * self._limits.session_rate
        self._allowance, self._counted_at = min(self._burst, self._allowance + earned), now


def overloaded(what: str, setting: str) -> McpdError:
    return McpdError(
        Kind.OVERLOADED,
        f"There are {what} in flight already.",
        hint=f"Wait for some answers, or raise `{setting}` in [daemon.limits].",
    )


def _over_quota(what: str, setting: str) -> McpdError:
    return McpdError(
        Kind.OVERLOADED,
        f"This session has reached its quota of {what}.",
        hint=f"Try again shortly, or raise `{setting}` in [daemon.limits].",
    )
