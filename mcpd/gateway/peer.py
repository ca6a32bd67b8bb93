"""One client's connection or HTTP session, whichever listener it came through."""

import secrets
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import count
from typing import Any, Protocol

from msgspec import Raw, Struct

from mcpd.connection.calls import ClientTraits, Question
from mcpd.gateway.auth.access import Grant
from mcpd.gateway.links import Links
from mcpd.gateway.naming import directory_for
from mcpd.gateway.subscriptions import Subscriptions
from mcpd.protocol import messages
from mcpd.protocol.budget import Account
from mcpd.protocol.catalog import EVERY_CHANGE
from mcpd.protocol.envelope import Envelope
from mcpd.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, McpdError, RpcError
from mcpd.protocol.messages import ABSENT, Message, RequestId, peek
from mcpd.protocol.questions import CAPABILITY_FOR, missing_capability, with_elicitation_id
from mcpd.protocol.revisions import IMPLEMENTATION, LATEST_HANDSHAKE, SEVERITY, Era
from mcpd.supervision.callers import NO_CONTEXT, CallerContext
from mcpd.supervision.quota import Quota
from mcpd.supervision.supervisor import Supervisor
from mcpd.telemetry.events import EventStream
from mcpd.telemetry.redaction import LARGEST_RECORDED, Redactor

_numbers = count(1)
_question_numbers = count(secrets.randbelow(1 << 30))
"""An HTTP session can move to another daemon, and bring the answer to its old one's question."""
_MOST_EARLY_BYTES = 64 * 1024


class Channel(Protocol):
    """A listener's way back to a client. Nothing in it waits or fails, but for `wait_flushed`."""

    @property
    def account(self) -> Account: ...

    def send(self, message: bytes) -> None:
        """Queue a notification or a question."""

    def conclude(self, answer: bytes | None, code: int = 0) -> None:
        """Queue a request's answer, or None if it was cancelled. `code` is its error's."""

    async def wait_flushed(self) -> None: ...


class Cancellable(Protocol):
    def cancel(self, why: RpcError | None = None) -> None: ...


class ChangeStream(Protocol):
    def list_changed(self, notification: str) -> None: ...

    def end(self) -> None: ...


class _Program(Struct):
    name: str = ""


class _LogEntry(Struct):
    level: Any = "info"


class Peer:
    def __init__(
        self,
        channel: Channel,
        grant: Grant,
        *,
        supervisor: Supervisor,
        events: EventStream,
        links: Links,
        most_requests: int,
        server: str | None = None,
        name: str | None = None,
        context: CallerContext = NO_CONTEXT,
    ) -> None:
        self.channel = channel
        self.grant = grant
        self._supervisor = supervisor
        self._events = events
        self.links = links
        self._most_requests = most_requests
        self.settle(context)
        self.directory.pinned = server
        self.hang_up: Callable[[], None] | None = None
        """Closes its connection, if it has a lasting one."""
        self.client = f"#{next(_numbers)}"
        self.name = self.client
        """What records call it."""
        self.has_left = False
        """Its connection may take some turns more to close."""
        self.outlives_connection = False
        self.anonymous = name == ""
        self.profile: str | None = None
        """The one that it has chosen, within its grant's bound."""
        if name is not None:
            self.take_name(name)
        self.may_say_hello = False
        self.admit_as: Callable[[Grant, str | None], None] | None = None
        """Counts its connection as that of whom its hello names, or raises if there is no room."""
        self.is_bridge = False
        self.is_other_user = False
        self.wants_stderr = False
        self.mirrored_headers: Mapping[str, str] | None = None
        """Those of a stateless HTTP request, which must agree with its body."""

        self.era: Era | None = None
        self.revision = LATEST_HANDSHAKE
        self.client_info = ABSENT
        self.program: str | None = None
        self.capabilities: Mapping[str, Any] = {}
        self.log_level: str | None = None
        self.has_listed = False

        self.requests: dict[RequestId, Cancellable] = {}
        self.streams: set[ChangeStream] = set()
        self.stop_events: Callable[[], None] | None = None
        self._questions: dict[RequestId, Question] = {}
        self._postponed: list[Question] | None = None
        self._early: list[bytes] = []
        """Notifications that must wait for the end of its handshake."""

    @cached_property
    def subscriptions(self) -> Subscriptions:
        """Made on demand: it refers back here, and each stateless request has a peer to free."""
        return Subscriptions(self, self)

    @property
    def account(self) -> Account:
        return self.channel.account

    @property
    def present(self) -> bool:
        return self.channel.account.open and not self.has_left

    @property
    def least_log_level(self) -> str | None:
        return self.log_level or "debug"

    @property
    def traits(self) -> ClientTraits:
        pinned = self.directory.pinned
        return ClientTraits(self.era, self.revision, self.capabilities, self.client_info, pinned)

    def take_traits(self, envelope: Envelope) -> None:
        """A stateless client is as its latest request says."""
        self.era, self.capabilities = "stateless", envelope.capabilities
        self.take_client_info(envelope.client_info)

    def take_client_info(self, client_info: Raw) -> None:
        if client_info != self.client_info:
            self.client_info = client_info.copy()  # a view would keep the whole message
            self.program = (peek(client_info, _Program) or _Program()).name[:200] or None

    def settle(self, context: CallerContext) -> None:
        """Work in `context`, as far as its grant allows."""
        if self.grant.servers is not None:
            context = self.grant.context or self.grant.limit(context)
        self.context = context
        view = self._supervisor.view(context.viewpoint)
        self.directory = directory_for(self.grant, view, self._supervisor)
        self.quota = context.tenant.quota if context.tenant else Quota(self._most_requests)

    def arrive(self) -> None:
        """Be counted in its project and under its token, until `depart`."""
        self._supervisor.attach(self)
        self.grant.on_end.add(self._dismiss)
        self.grant.on_change.add(self._follow_grant)
        if self.hang_up is not None:
            self.quota.connections += 1

    def depart(self, *, for_good: bool) -> None:
        self._supervisor.detach(self, for_good=for_good)
        self.grant.on_end.discard(self._dismiss)
        self.grant.on_change.discard(self._follow_grant)
        if for_good:
            self.links.forget(self.client)
        if self.hang_up is not None:
            self.quota.connections -= 1

    @property
    def redactor(self) -> Redactor:
        if self.grant.role == "admin":
            return self._events.redactor
        return self.context.redactor(self._events)

    def take_name(self, name: str) -> None:
        self.client = f"{self.grant.holder}/{name}"
        self.name = name or self.grant.holder
        self.outlives_connection = True

    def server_info(self) -> Mapping[str, Any]:
        """The `serverInfo` that it is shown: its one server's, or else mcpd's."""
        server = self.directory.view.servers.get(self.directory.pinned or "")
        introduction = None if server is None else server.introduction_for(self)
        if server is None or introduction is None:
            return IMPLEMENTATION
        return {"name": server.name, "version": ""} | introduction.server_info

    def notify(self, method: str, params: object) -> None:
        self.channel.send(messages.notification(method, params))

    def pass_on(self, method: str, params: Raw) -> None:
        message = messages.notification(method, params or None)
        if self._postponed is None:
            self.channel.send(message)
        elif sum(map(len, self._early)) + len(message) <= _MOST_EARLY_BYTES:
            self._early.append(message)

    def show_stderr(self, text: str) -> None:
        if self.wants_stderr:
            self.notify("mcpd/stderr", {"text": text})

    def log(self, params: Raw) -> None:
        if is_wanted(params, self.least_log_level):
            self.notify("notifications/message", self.redactor.remark(params))

    def list_changed(self, notification: str) -> None:
        if self.has_listed:
            self.notify(notification, None)
        for stream in self.streams:
            stream.list_changed(notification)

    def error_object(self, error: RpcError) -> dict[str, Any]:
        wire = self.context.phrase(error).to_wire(privileged=self.grant.role == "admin")
        encoded = Raw(messages.encode(wire))
        if len(encoded) <= LARGEST_RECORDED:
            return dict(self.redactor.value(wire))
        return (peek(self.redactor.remark(encoded), dict[str, Raw]) or {}) | {"code": wire["code"]}

    def begin_handshake(self) -> None:
        """Hold back servers' questions until the client has finished its handshake."""
        self._postponed = self._postponed or []

    def end_handshake(self) -> None:
        postponed, self._postponed = self._postponed, None
        early, self._early = self._early, []
        for message in early:
            self.channel.send(message)
        for question in postponed or ():
            if question.open:
                self.ask(question)

    def ask(self, question: Question, channel: Channel | None = None) -> None:
        """Put a question as a request, as the handshake era does."""
        takes_requests = self.present and self.era != "stateless"
        is_known = question.asked.method in CAPABILITY_FOR  # of any other, the client is the judge
        if not takes_requests or (
            is_known and missing_capability(question.asked, self.capabilities)
        ):
            return question.refuse(unsupported(question))
        if channel is None and self._postponed is not None:
            return self._postponed.append(question)
        number = next(_question_numbers)
        self._questions[number] = question
        question.on_withdrawal = partial(self._withdraw, number)
        params = with_elicitation_id(question.asked, f"mcpd-{number}")
        (channel or self.channel).send(messages.request(number, question.asked.method, params))

    def hear(self, message: Message) -> None:
        """Take the client's reply to a question."""
        if not isinstance(message.id, RequestId) or message.id not in self._questions:
            return
        question, reply = self._questions.pop(message.id), messages.as_reply(message)
        if reply is None:
            question.refuse(RpcError(INTERNAL_ERROR, "The client's reply was malformed."))
        else:
            question.reply(reply)

    def cancel_all(self) -> None:
        """End its requests, the questions put to it, and its subscriptions."""
        for request in list(self.requests.values()):
            request.cancel()
        for question in [*self._questions.values(), *(self._postponed or ())]:
            question.refuse(RpcError(INTERNAL_ERROR, "The client has left."))
        self._questions.clear()
        if self.quota.subscriptions:
            self.subscriptions.clear()
        if self.stop_events is not None:
            self.stop_events()

    def _follow_grant(self) -> None:
        view = self._supervisor.view(self.context.viewpoint)
        self.directory.view = view.within(self.grant.servers)
        for notification in sorted(EVERY_CHANGE):
            self.list_changed(notification)

    def _dismiss(self, why: McpdError) -> None:
        """Its token has stopped being valid."""
        error = McpdError(why.kind, why.message, hint=why.hint, outcome="unknown")
        for request in list(self.requests.values()):
            request.cancel(error)
        self.cancel_all()
        if self.hang_up is not None:
            self.hang_up()

    def _withdraw(self, number: int) -> None:
        if self._questions.pop(number, None):
            self.notify("notifications/cancelled", {"requestId": number})


def is_wanted(log: Raw, least_level: str | None) -> bool:
    entry = peek(log, _LogEntry) if least_level else None
    return entry is not None and SEVERITY.get(str(entry.level), 1) >= SEVERITY[least_level or ""]


def unsupported(question: Question) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"The client doesn't support {question.asked.method}.")
