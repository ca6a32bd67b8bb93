"""How the rest of the daemon talks to an actor.

A mailbox outlives its actors. Calls wait in it while a server starts or restarts, which is why
it, and not the actor, keeps their deadlines.

The invariant: a call is in `_open` from `post` until it is settled, and one alarm watches all of
`_open`, so no call can be forgotten. Within that, a call is in one of three places:

- `_waiting`: a client's call that no process has. It may be refused as `not_sent`, or moved to
  another mailbox. The actor gets these only after `deliver`, once the server is ready.
- `_urgent`: mcpd's own requests and notes, which go out at once because the handshake is among
  them. They mean nothing to the next process, so they end with their actor.
- With the actor, which gives it an id. When an actor ends it settles each such call, or hands it
  back through `reset` if the server certainly never read it.

Posting and settling never wait, so any task may do either. They only leave word for the actor,
which alone writes to the server: a write that a caller's deadline could cut short would leave
half a message in the pipe. A cancel scope for each call would be simpler than the shared alarm,
but it needs a task for each call, and that doubles a call's cost.
"""

import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NoReturn

import trio
from msgspec import Raw

from mcpd.clock import catch_up
from mcpd.config.settings import ServerConfig
from mcpd.connection.calls import Call, Waiter
from mcpd.connection.failures import ErrorTranslator
from mcpd.protocol.errors import Outcome, RpcError
from mcpd.protocol.messages import Fields

BATCH = 256
MOST_NOTES = 1024
MOST_NOTICE_BYTES = 1 << 20
RESOLUTION = 0.01
"""Deadlines that fall this close together share one scan."""


class Mailbox:
    def __init__(self, config: ServerConfig, errors: ErrorTranslator) -> None:
        self.config = config
        """A reload may replace it, so the actor's parts read their timeouts here."""
        self._errors = errors
        self._open: dict[Call, None] = {}
        self._waiting: dict[Call, None] = {}
        self._urgent: deque[Call | bytes] = deque()
        self._delivering = False
        self.on_mail: Callable[[], None] = lambda: None
        """Leaves word for the actor."""
        self._progress: trio.Event | None = None
        """Exists only while `drain` waits for an answer."""
        self._alarm = trio.CancelScope()
        self._rings_at = math.inf
        self._now = trio.lowlevel.current_clock().current_time
        self.last_used = self._now()

    @property
    def in_use(self) -> bool:
        return any(call.audience is not None for call in self._open)

    @property
    def has_sent_calls(self) -> bool:
        return any(call.id and call.audience is not None for call in self._open)

    def post(self, call: Call, *, endless: bool = False) -> None:
        """Take a call. mcpd's own go to the actor at once; clients' wait until it is ready."""
        now, config = self._now(), self.config
        call.keeper = self
        self._open[call] = None
        if endless:
            call.timeout = deadline = math.inf
        elif call.timeout:
            call.last_deadline = deadline = now + min(call.timeout, config.max_request_time)
        else:
            call.last_deadline = now + config.max_request_time
            deadline = now + config.request_timeout - call.waited
        self.reschedule(call, deadline)
        if call.audience is None:
            self._urgent.append(call)
            self.on_mail()
        else:
            self._waiting[call] = None
            if len(self._waiting) == 1:  # or the actor has had word already
                self.on_mail()

    def post_note(self, message: bytes) -> None:
        """Send a message that gets no answer. A server that doesn't read loses the excess."""
        if len(self._urgent) < MOST_NOTES:
            self._urgent.append(message)
            self.on_mail()

    def post_notice(self, message: bytes) -> None:
        """A note from a client, whose size nothing else accounts for."""
        unread = sum(len(note) for note in self._urgent if isinstance(note, bytes))
        if unread <= MOST_NOTICE_BYTES:
            self.post_note(message)

    async def ask(self, method: str, params: Fields, timeout: float | None = None) -> Raw:
        """Make a request of mcpd's own, and return its result."""
        waiter = Waiter()
        call = Call(method, params, waiter, timeout=timeout)
        self.post(call)
        return (await waiter.wait(call.cancel)).unwrap()

    def extend(self, call: Call, now: float) -> None:
        """Restart the wait for a reply or for progress."""
        call.likely_error = None
        wait = math.inf if call.questions else call.timeout or self.config.request_timeout
        self.reschedule(call, now + wait)

    def reschedule(self, call: Call, deadline: float) -> None:
        if deadline > call.last_deadline:
            deadline = call.last_deadline
        call.deadline = deadline
        if deadline < self._rings_at:
            self._alarm.deadline = self._rings_at = deadline

    def release(self, call: Call, *, abandoned: bool) -> None:
        del self._open[call]
        if not call.id:
            self._waiting.pop(call, None)
        elif abandoned:
            self._urgent.append(call)
            self.on_mail()
        if call.audience is not None:
            self.last_used = self._now()
            if self._progress is not None:
                self._progress.set()

    def deliver(self) -> None:
        """Let the actor have clients' calls."""
        self._delivering = True
        self.on_mail()

    async def drain(self) -> None:
        """Hold back unsent calls, and wait until the sent ones are answered."""
        self._delivering = False
        while self.has_sent_calls:
            self._progress = trio.Event()
            await self._progress.wait()
        self._progress = None

    @property
    def has_mail(self) -> bool:
        return bool(self._urgent or (self._delivering and self._waiting))

    def collect(self) -> list[Call | bytes]:
        """Take the mail. A settled call in it is one to cancel."""
        mail = list(self._urgent)
        self._urgent.clear()
        if self._delivering and len(self._waiting) <= BATCH:
            mail += self._waiting
            self._waiting.clear()
        elif self._delivering:
            for call in list(islice(self._waiting, BATCH)):
                del self._waiting[call]
                mail.append(call)
        return mail

    def reset(self, unsent: list[Call]) -> None:
        """Forget an actor that has ended. `unsent` go to the next one, ahead of newer calls."""
        self.on_mail = lambda: None
        self._delivering = False
        for call in unsent:
            call.id = 0
            self.extend(call, self._now())  # it may have spent its time behind a call that hung
        self._waiting = dict.fromkeys(unsent) | self._waiting
        for call in [call for call in self._open if call.audience is None]:
            call.settle(self._errors.stopped(call.outcome))
        self._urgent.clear()

    def take_waiting(self) -> list[Call]:
        """Give up the unsent calls, which the taker must post elsewhere or settle."""
        calls, self._waiting = list(self._waiting), {}
        for call in calls:
            del self._open[call]
            call.keeper = None
        return calls

    def hand_waiting_to(self, other: "Mailbox") -> None:
        for call in self.take_waiting():
            other.post(call)

    def refuse_waiting(self, error: Callable[[Outcome], RpcError]) -> None:
        for call in list(self._waiting):
            call.settle(error(call.outcome))

    async def keep_deadlines(self) -> NoReturn:
        """One alarm serves every call. Answers don't reset it, so it may ring for nothing."""
        while True:
            self._rings_at = math.inf
            now = self._now()
            for call in [call for call in self._open if call.deadline <= now]:
                call.settle(call.likely_error or self._timeout(call), abandoned=True)
            soonest = min((call.deadline for call in self._open), default=math.inf)
            self._rings_at = max(soonest, now + RESOLUTION)
            with trio.CancelScope(deadline=self._rings_at) as self._alarm:
                await trio.sleep_forever()
            await catch_up(self._rings_at)

    def _timeout(self, call: Call) -> RpcError:
        seconds, setting = float(self.config.request_timeout), "request_timeout"
        if call.timeout and call.timeout <= self.config.max_request_time:
            seconds, setting = call.timeout, "timeout"
        elif call.deadline == call.last_deadline:
            seconds, setting = self.config.max_request_time, "max_request_time"
        return self._errors.timed_out(call.method, seconds, setting, call.outcome)
