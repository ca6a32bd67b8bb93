"""A request, from its arrival until its one answer or its cancellation."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Raw

from mcpd.connection.calls import Answer, ClientTraits, Question
from mcpd.gateway.clock import RequestClock
from mcpd.gateway.peer import Channel, Peer, is_wanted, unsupported
from mcpd.gateway.requester import Requester
from mcpd.protocol import messages, questions, results, translation
from mcpd.protocol.envelope import Envelope, meta_of
from mcpd.protocol.errors import (
    INTERNAL_ERROR,
    URL_ELICITATION_REQUIRED,
    McpdError,
    RpcError,
    internal_error,
)
from mcpd.protocol.messages import ABSENT, Reply, RequestId
from mcpd.protocol.trace_context import TraceContext
from mcpd.supervision.callers import CallerContext
from mcpd.supervision.server import Server


class Later:
    """What a handler returns when it has arranged for the answer itself."""


LATER = Later()


class Suspension(Protocol):
    """Keeps a request open while its stateless client is away with a server's questions."""

    def add(self, question: Question) -> None: ...

    def holds(self, answer: Answer) -> bool: ...

    def retarget(self, params: object) -> object: ...

    def close(self) -> bool: ...


class Request:
    """It takes an answer from a server of any era, and translates it for its client."""

    __slots__ = (
        "_clock",
        "_missing",
        "_reported",
        "_suspend",
        "channel",
        "client",
        "envelope",
        "id",
        "method",
        "on_cancel",
        "open",
        "params",
        "peer",
        "runs_workflow",
        "size",
        "suspension",
        "trace",
    )

    def __init__(
        self,
        peer: Peer,
        method: str,
        params: Raw,
        envelope: Envelope | None,
        trace: TraceContext | None,
        suspend: Callable[["Request"], Suspension],
    ) -> None:
        self.peer = peer
        self._suspend = suspend
        self.client = peer.client
        self.method = method
        self.params = params
        self.envelope = envelope
        """None in the handshake era."""
        self.on_cancel: Callable[[], None] | None = None
        self.open = True
        self.runs_workflow = False
        self.trace = trace
        """That of its HTTP headers. One in its `_meta` comes first."""
        self.suspension: Suspension | None = None
        self._missing: dict[str, Any] | None = None
        self._clock: RequestClock | None = None
        self._reported: tuple[Raw | None, float] | None = None

    def attach(self, peer: Peer, channel: Channel, request_id: RequestId, size: int) -> None:
        """Say where the answer goes. A stateless client's retry says so anew."""
        self.peer, self.channel, self.id, self.size = peer, channel, request_id, size
        peer.requests[request_id] = self
        channel.account.adjust(size)
        peer.quota.in_flight += 1

    def detach(self) -> None:
        del self.peer.requests[self.id]
        self.channel.account.adjust(-self.size)
        self.peer.quota.release_request()

    @property
    def caller(self) -> Requester:
        return self.peer

    @property
    def principal(self) -> str:
        """Whom what it leaves behind belongs to: its session, or else its client."""
        tenant = self.context.tenant
        return self.client if tenant is None else tenant.owner

    @property
    def clock(self) -> RequestClock:
        self._clock = self._clock or RequestClock()
        return self._clock

    def report_progress(self, message: str, progress: float = -math.inf, **more: object) -> None:
        """mcpd's own progress, if the client asked for any. By default it only shows life."""
        if self._reported is None:
            # Progress must grow, so it begins below whatever a server may say later.
            self._reported = meta_of(self.params).get("progressToken"), -0.001
        token, last = self._reported
        if token is not None and self.open:
            self._reported = token, max(progress, last + 1e-9)
            params = {"progressToken": token, "progress": self._reported[1], "message": message}
            self.notify("notifications/progress", params | more)

    # Answering.

    def answer(self, answer: Answer) -> None:
        if not isinstance(answer, Reply):
            return None if answer is None else self.fail(answer)
        if not answer.error:
            self.succeed(answer.result)
        elif self.envelope is not None:
            self.fail(answer.as_error())
        else:
            self._conclude(messages.error(self.id, self.peer.redactor.remark(answer.error)))

    def succeed(self, result: object) -> None:
        if self.envelope is not None:
            raw = result if isinstance(result, Raw) else Raw(messages.encode(result))
            if self.suspension is not None and self.suspension.holds(Reply(raw)):
                return None
            if self._missing and results.is_error(raw):
                return self.fail(questions.capability_error(self._missing))
            result = translation.to_stateless(self.method, raw, self.peer.server_info())
        elif self.peer.revision < translation.ALL_BLOCKS_SINCE and isinstance(result, Raw):
            result = translation.with_known_blocks(result, self.peer.revision)
        self._conclude(messages.result(self.id, result))

    def fail(self, error: RpcError) -> None:
        if self.suspension is not None and self.suspension.holds(error):
            return None
        if self.envelope is not None and error.code == URL_ELICITATION_REQUIRED:
            return self._require_visits(error)
        if self._missing and not isinstance(error, McpdError):
            error = questions.capability_error(self._missing)
        wire = self.peer.error_object(error)
        if self.envelope is not None:
            wire = translation.error_to_stateless(wire)
        self._conclude(messages.error(self.id, wire), wire["code"])

    def note_links(self, server: Server, result: Raw, page: str | None = None) -> None:
        if self.peer.directory.pinned is None:
            self.peer.links.note(self.client, server.name, result, page)

    def crash(self) -> None:
        """A bug in mcpd, which has been reported, costs this request and no other."""
        self.cancel(internal_error())

    def cancel(self, why: RpcError | None = None) -> None:
        """Stop the work. Only with `why` is there an answer."""
        on_cancel = self.on_cancel
        answer = None if why is None else messages.error(self.id, why.to_wire())
        if self._conclude(answer, 0 if why is None else why.code) and on_cancel is not None:
            on_cancel()

    # As the audience of a call.

    @property
    def context(self) -> CallerContext:
        return self.peer.context

    @property
    def anonymous(self) -> bool:
        return self.peer.anonymous

    @property
    def present(self) -> bool:
        return self.open or (self.envelope is None and self.peer.present)

    @property
    def capabilities(self) -> Mapping[str, Any]:
        return self.envelope.capabilities if self.envelope else self.peer.capabilities

    @property
    def traits(self) -> ClientTraits:
        return self.peer.traits

    @property
    def least_log_level(self) -> str | None:
        return self.envelope.log_level if self.envelope else self.peer.least_log_level

    def notify(self, method: str, params: object) -> None:
        if self.suspension is not None:
            params = self.suspension.retarget(params)
            if params is None:
                return
        if self.envelope is None:
            channel = self.channel if self.open else self.peer.channel
            channel.send(messages.notification(method, params))
        elif self.open and method != "notifications/elicitation/complete":
            self.channel.send(messages.notification(method, params))

    def pass_on(self, method: str, params: Raw) -> None:
        if self.open:
            self.notify(method, params or None)
        else:
            self.peer.pass_on(method, params)

    def show_stderr(self, text: str) -> None:
        self.peer.show_stderr(text)

    def log(self, params: Raw) -> None:
        if is_wanted(params, self.least_log_level):
            self.notify("notifications/message", self.peer.redactor.remark(params))

    def ask(self, question: Question) -> None:
        if self.envelope is None:
            return self.peer.ask(question, self.channel if self.open else None)
        if missing := questions.missing_capability(question.asked, self.capabilities):
            # The server may cope. If it doesn't, this is what the client is told.
            self._missing = (self._missing or {}) | missing
        askable = self.method in questions.ASKABLE or self.method.startswith("mcpd/")
        if missing or not askable or not self.open:
            return question.refuse(unsupported(question))
        self.suspension = self.suspension or self._suspend(self)
        self.suspension.add(question)

    def _require_visits(self, error: RpcError) -> None:
        visits = questions.visits_required(Raw(messages.encode(error.data)))
        if not visits or self.method not in questions.ASKABLE:
            return self.fail(RpcError(INTERNAL_ERROR, error.message, error.data))
        for visit in visits.values():
            if missing := questions.missing_capability(visit, self.capabilities):
                return self.fail(questions.capability_error(missing))
        self.succeed(questions.ask_for(visits, questions.AFTER_VISITS))

    def _conclude(self, answer: bytes | None, code: int = 0) -> bool:
        if not self.open:
            return False
        self.open = False
        self.params, self.on_cancel = ABSENT, None
        if self.suspension is None or self.suspension.close():
            self.detach()
            self.channel.conclude(answer, code)
        return True
