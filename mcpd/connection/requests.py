"""The request manager: which call each id stands for. It does no I/O."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import islice
from time import perf_counter

import trio
from msgspec import Raw

from mcpd.connection.abandoned import AbandonedCalls
from mcpd.connection.calls import Answer, Audience, Call
from mcpd.connection.declared_client import DeclaredClient
from mcpd.connection.mailbox import Mailbox
from mcpd.connection.transports.base import Outgoing, Remirror
from mcpd.protocol import messages
from mcpd.protocol.envelope import reseal
from mcpd.protocol.errors import RpcError
from mcpd.protocol.messages import ABSENT, Fields
from mcpd.protocol.questions import stale_state

FIRST_ID = 1
STRAY_GRACE = 1.0
"""How long a call may still be answered properly after a reply that fits no call."""

_UNCOUNTED = ("ping", "subscriptions/listen")
"""Requests that may well stay unanswered."""


class RequestManager:
    """Servers see small integers as ids and progress tokens, whatever clients chose."""

    def __init__(self, mailbox: Mailbox, declared: DeclaredClient) -> None:
        self.stateless = False
        self.mirror: Callable[[str, Fields], Mapping[str, str]] | None = None
        """Gives a stateless request its headers, on a transport that has them."""
        self.remirror: Remirror | None = None
        self._mailbox = mailbox
        self._now = trio.lowlevel.current_clock().current_time
        self._declared = declared
        self._last_issued = FIRST_ID - 1
        self._last_answered = 0
        self._unanswered: dict[int, Call] = {}
        """In the order sent. A settled one stays until its cancellation goes out."""
        self._clients: dict[str, int] = {}
        """How many of those each client has."""
        self._abandoned = AbandonedCalls(mailbox.config.request_timeout)
        self._notes = 0
        self._last_audience: Audience | None = None
        self._shared = False

    def prepare(self, mail: list[Call | bytes]) -> list[Outgoing]:
        """Turn mail into the messages to send."""
        now, moment = self._now(), perf_counter()
        outgoing = []
        for item in mail:
            if not isinstance(item, Call):
                outgoing.append(self._note(item))
            elif item.on_answer is None:
                outgoing += self._cancellation(item) if item.id in self._unanswered else ()
            elif "requestState" in item.params and not self.stateless:
                item.settle(stale_state())  # sending it would run the call again from its start
            else:
                item.sent_at, item.written_at = now, moment
                outgoing.append(self._request(item))
        return outgoing

    def resolve(self, reply_id: object, answer: Answer) -> bool:
        """Settle the call that a reply names. Return whether the id was one of ours."""
        number = reply_id if type(reply_id) is int else lenient_id(reply_id)
        call = self._take(number)
        if call is None and not self._abandoned.discard(number):
            return 0 < number <= self._last_issued
        if number > self._last_answered:
            self._last_answered = number
        if call is not None:
            call.settle(answer)
        return True

    def stray(self, error: RpcError, *, anonymous: bool) -> None:
        """A reply fits no call. If only one is pending it was probably meant for that one."""
        if anonymous and self._notes:
            self._notes -= 1  # many servers answer a notification with an error
            return
        counted = (call for call, _ in self._in_progress() if call.method not in _UNCOUNTED)
        pending = list(islice(counted, 2))
        if len(pending) == 1 and not pending[0].settled:
            call = pending[0]
            call.likely_error = error
            self._mailbox.reschedule(call, min(call.deadline, self._now() + STRAY_GRACE))

    def progress(self, params: Fields) -> bool:
        """Return whether it was about a call that somebody waits for."""
        token = messages.peek(params.get("progressToken", ABSENT), object)
        call = self._unanswered.get(lenient_id(token))
        if call is None or call.settled:
            return False
        self._mailbox.extend(call, self._now())
        if call.audience is not None and call.progress_token is not None:
            params["progressToken"] = call.progress_token
            call.audience.notify("notifications/progress", params)
        return True

    def audience(self, related: int = 0) -> Audience | None:
        """The client to whom whatever the server says now belongs, unless that is open to doubt.

        `related` is the request on whose stream it was said, on a transport that has streams.
        """
        call = self._unanswered.get(related) or self._abandoned.get(related)
        if call is not None and call.audience is not None:
            return call.audience
        if related and call is None:  # that call is over, and it can't be about any other
            return self._sole_client()
        self._abandoned.expire(self._last_answered)
        # Servers log for every call, so this must not look at every call.
        working = list(islice((it for it in self._awaited() if not it.questions), 2))
        latest = working[0] if working else next(self._awaited(), None)
        likeliest = self._last_audience if latest is None else latest.audience
        if likeliest is None or (self._shared and self._others_at_work(likeliest.client)):
            return self._declared.owner
        has_abandoned = self._abandoned.includes(likeliest.client)
        if latest is None:
            return self._sole_client() or (likeliest if has_abandoned or self._clients else None)
        if not likeliest.anonymous:
            return likeliest
        if len(working) > 1 or has_abandoned:
            return None
        is_cancelling = any(call.settled and call.audience for call in self._unanswered.values())
        return None if is_cancelling else likeliest

    def calls_of(self, audience: Audience, related: int = 0) -> list[Call]:
        """The calls on whose behalf the server may be addressing `audience`."""
        if call := self._unanswered.get(related) or self._abandoned.get(related):
            return [call]
        calls = [call for call in self._unanswered.values() if not call.settled]
        if audience.anonymous:
            return [call for call in calls if call.audience is audience]
        return [call for call in calls if call.audience and call.audience.client == audience.client]

    def patience(self, sent_before: float) -> float:
        """Until when silence may mean work: the deadline of the oldest unanswered call."""
        of_clients = [pair for pair in self._in_progress() if pair[0].audience is not None]
        if not of_clients:
            return -math.inf
        call, abandoned_at = min(of_clients, key=lambda pair: pair[0].id)
        if call.sent_at >= sent_before:
            return -math.inf
        usual = self._mailbox.config.request_timeout
        # What the call spent waiting for a start isn't held against the server. Nor does the
        # long timeout of a caller who has gone keep everyone else waiting.
        allowed = max(call.deadline, call.sent_at + (call.timeout or usual))
        return min(
            allowed, call.sent_at + self._mailbox.config.max_request_time, abandoned_at + usual
        )

    def close(
        self,
        unread: Container[int],
        error: RpcError,
        *,
        repeat: bool,
        if_redialled: RpcError | None = None,
    ) -> None:
        """Leave no call pending: each goes back to the mailbox, or gets `error`.

        With `if_redialled`, an unread call goes back only once, and gets that the second time.
        """
        unsent, lost = [], []
        for call in self._unanswered.values():
            if call.settled or call.audience is None:
                continue
            if call.id in unread and if_redialled is not None and call.redialled:
                lost.append((call, error if call.may_have_run else if_redialled))
            elif call.id in unread:
                call.redialled |= if_redialled is not None
                unsent.append(call)
            elif repeat and call.repeatable and not call.may_have_run:
                call.may_have_run = True
                unsent.append(call)
            else:
                lost.append((call, error))
        self._unanswered.clear()
        self._clients.clear()
        self._mailbox.reset(unsent)
        for call, answer in lost:
            call.settle(answer)

    def _awaited(self) -> Iterator[Call]:
        """Clients' calls that are with the server, the latest first."""
        calls = reversed(self._unanswered.values())
        return (call for call in calls if call.audience is not None and not call.settled)

    def _in_progress(self) -> Iterator[tuple[Call, float]]:
        """The calls that the server isn't known to have left, and when each was abandoned."""
        yield from ((call, math.inf) for call in self._unanswered.values())
        yield from (pair for pair in self._abandoned if pair[0].id > self._last_answered)

    def _take(self, number: int) -> Call | None:
        call = self._unanswered.pop(number, None)
        if call is not None and call.audience is not None:
            client = call.audience.client
            others = self._clients.pop(client) - 1
            if others:
                self._clients[client] = others
        return call

    def _sole_client(self) -> Audience | None:
        return self._declared.owner or (None if self._shared else self._last_audience)

    def _others_at_work(self, client: str) -> bool:
        has_others = len(self._clients) > (client in self._clients)
        return has_others or self._abandoned.may_include_others(client)

    def _request(self, call: Call) -> Outgoing:
        call.id = self._last_issued = self._last_issued + 1
        call.withheld = False
        self._unanswered[call.id] = call
        if call.of_tenant:
            # Between a user's own windows a mix-up is a nuisance, and a refusal is one too.
            # Between tenants it is a leak.
            self._abandoned.memory = self._mailbox.config.max_request_time
        if call.audience is not None:
            client = call.audience.client
            if not self._shared and self._last_audience is not None:
                self._shared = self._last_audience.client != client
            self._last_audience = call.audience
            self._clients[client] = self._clients.get(client, 0) + 1
        stateless = call.stateless = self.stateless or call.method == "server/discover"
        params = call.params
        if stateless or "_meta" in params:
            params = self._with_own_meta(call)
        mirrored = self.mirror(call.method, params) if stateless and self.mirror else None
        data = messages.request(call.id, call.method, params)
        return Outgoing(data, call.id, call.method, mirrored, call, self.remirror)

    def _with_own_meta(self, call: Call) -> Fields:
        params = dict(call.params)
        meta: Fields = messages.peek(params.pop("_meta", ABSENT), dict[str, Raw]) or {}
        if "progressToken" in meta:
            call.progress_token, meta["progressToken"] = meta["progressToken"], call.id
        meta = reseal(meta, self._declared.envelope(call) if call.stateless else None)
        return params | {"_meta": meta} if meta else params

    def _cancellation(self, call: Call) -> list[Outgoing]:
        self._abandoned.expire(self._last_answered)
        self._take(call.id)
        self._abandoned.add(call)
        if call.audience is None and call.method != "subscriptions/listen":
            return []  # `initialize` must not be cancelled, and the rest aren't worth the risk
        cancelled = messages.notification("notifications/cancelled", {"requestId": call.id})
        return [self._note(cancelled, cancels=call.id)]

    def _note(self, message: bytes, cancels: int = 0) -> Outgoing:
        self._notes += 1
        return Outgoing(message, cancels=cancels)


def lenient_id(value: object) -> int:
    """Some servers hand back 1 as "1" or 1.0. Anything else becomes 0, which is never issued."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return 0
    return int(number) if number.is_integer() else 0
