"""The gateway: listeners hand it messages, and it sees that each request gets one answer."""

from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import CoroutineType
from typing import Any, cast

import trio
from msgspec import UNSET

from mcpd.config.settings import Limits
from mcpd.connection.backlog import SlowWork
from mcpd.connection.pacing import Pacer
from mcpd.gateway.announcing import Announcer
from mcpd.gateway.auth.access import Grant
from mcpd.gateway.calls.admission import RequestAdmission
from mcpd.gateway.handlers.extensions import Extensions
from mcpd.gateway.handlers.handshake import roots_changed
from mcpd.gateway.intake import (
    Malformed,
    envelope_in_steps,
    open_envelope,
    read_in_steps,
    read_message,
)
from mcpd.gateway.links import Links
from mcpd.gateway.methods import CLIENTS, Method
from mcpd.gateway.naming import directory_for
from mcpd.gateway.peer import Channel, Peer
from mcpd.gateway.questions.to_stateless import SuspendedRequests
from mcpd.gateway.request import LATER, Request
from mcpd.protocol import messages
from mcpd.protocol.budget import CALL_COST, Account, Budget
from mcpd.protocol.decoding import SMALL
from mcpd.protocol.envelope import Envelope, find_marker
from mcpd.protocol.errors import (
    METHOD_NOT_FOUND,
    RpcError,
)
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import Cancellation, Message, peek
from mcpd.protocol.trace_context import TraceContext
from mcpd.supervision.callers import NO_CONTEXT, CallerContext
from mcpd.supervision.supervisor import Supervisor
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream


class Gateway:
    def __init__(
        self,
        methods: Mapping[str, Method],
        *,
        extensions: Extensions,
        supervisor: Supervisor,
        events: EventStream,
        tasks: TaskSupervisor,
        budget: Budget,
        limits: Limits,
        require_profile: Callable[[str], None],
    ) -> None:
        self.limits = limits
        self.hands_over = False
        """Set once it is stopping, if its clients' sessions can go on elsewhere."""
        self.require_profile = require_profile
        self._methods = methods
        self._extensions = extensions
        self._links = Links()
        self._supervisor = supervisor
        self._events = events
        self._tasks = tasks
        self._admission = RequestAdmission(limits.requests_in_flight)
        self._suspended = SuspendedRequests(tasks, budget)
        self._suspend = self._suspended.suspend
        self._peers: set[Peer] = set()
        self.announcer = Announcer(self._peers, tasks)
        self._large_messages = Pacer()

    @property
    def draining(self) -> bool:
        return self._admission.draining

    @property
    def full(self) -> bool:
        """Whether no further server could start."""
        return self._supervisor.capacity.full

    def new_peer(
        self,
        channel: Channel,
        grant: Grant,
        *,
        server: str | None = None,
        name: str | None = None,
        context: CallerContext = NO_CONTEXT,
    ) -> Peer:
        return Peer(
            channel,
            grant,
            supervisor=self._supervisor,
            events=self._events,
            links=self._links,
            most_requests=self.limits.requests_in_flight,
            server=server,
            name=name,
            context=context,
        )

    def pinned_name(self, server: str, grant: Grant, context: CallerContext) -> str | None:
        """The name for `new_peer` of the server that an address names. Raises if there is none."""
        view = self._supervisor.view(context.viewpoint)
        directory = directory_for(grant, view, self._supervisor)
        directory.pin(server)
        return directory.pinned

    @contextmanager
    def attend(self, peer: Peer, hang_up: Callable[[], None] | None = None) -> Iterator[Peer]:
        """Serve a client, and afterwards undo all that it had set going."""
        self.arrive(peer, hang_up)
        try:
            yield peer
        finally:
            self.depart(peer)

    def arrive(self, peer: Peer, hang_up: Callable[[], None] | None = None) -> None:
        self._peers.add(peer)
        peer.hang_up = hang_up
        peer.arrive()

    def depart(self, peer: Peer) -> None:
        self._peers.remove(peer)
        peer.has_left = True
        peer.cancel_all()
        peer.depart(for_good=not peer.outlives_connection)

    def receive(self, peer: Peer, frame: bytes | Oversized) -> SlowWork | None:
        """Act on one frame. This never waits: what takes time gets a task or a callback.

        A large frame is only read by what is returned, and its sender's next has to wait for that.
        """
        if isinstance(frame, bytes) and len(frame) > SMALL:
            return partial(self._receive_large, peer, frame)
        try:
            message = read_message(frame, self.limits)
            assert isinstance(frame, bytes)
            envelope = open_envelope(message) if find_marker(frame) else None
        except Malformed as malformed:
            peer.channel.send(messages.error(malformed.id, peer.error_object(malformed.error)))
        else:
            self.dispatch(peer, message, envelope, peer.channel, len(frame))
        return None

    async def _receive_large(self, peer: Peer, frame: bytes) -> None:
        try:
            message = await self.read_large(frame, peer.channel.account)
            envelope = await self._large_messages.run(envelope_in_steps(message, frame))
        except Malformed as malformed:
            peer.channel.send(messages.error(malformed.id, peer.error_object(malformed.error)))
        else:
            if peer in self._peers:  # it may have left meanwhile
                self.dispatch(peer, message, envelope, peer.channel, len(frame))

    async def read_large(self, frame: bytes, account: Account) -> Message:
        account.adjust(len(frame))
        try:
            return await self._large_messages.run(read_in_steps(frame, self.limits))
        finally:
            account.adjust(-len(frame))

    def dispatch(
        self,
        peer: Peer,
        message: Message,
        envelope: Envelope | None,
        channel: Channel,
        size: int,
        trace: TraceContext | None = None,
    ) -> None:
        """Act on a well-formed message. A request ends in one `channel.conclude`, always."""
        if message.method is None:
            return peer.hear(message)
        if message.id is UNSET or message.id is None:
            return self._notice(peer, message)
        method, size = None, size + CALL_COST
        try:
            method = self._find(peer, message.method, envelope)
            self._admission.admit(peer, message.method, method.roles, message.id, channel, size)
        except RpcError as error:
            if method is not None and method.refused is not None:
                method.refused(peer, message.params, error)
            channel.conclude(messages.error(message.id, peer.error_object(error)), error.code)
        else:
            if envelope is None and method.era == "stateless":
                envelope = Envelope({})
            elif envelope is not None and peer.era != "handshake":
                peer.take_traits(envelope)
            request = Request(peer, message.method, message.params, envelope, trace, self._suspend)
            request.attach(peer, channel, message.id, size)
            self._handle(method, request)
        peer.may_say_hello = False

    def begin_drain(self) -> None:
        """Refuse new requests, and end those that would never end by themselves."""
        self._admission.draining = True
        for peer in self._peers:
            for stream in peer.streams:
                stream.end()

    def open_requests(self) -> list[Request]:
        return [cast(Request, it) for peer in self._peers for it in peer.requests.values()]

    async def wait_idle(self) -> None:
        while any(peer.requests for peer in self._peers):  # noqa: ASYNC110 - not worth a hook in every call
            await trio.sleep(0.01)

    def _find(self, peer: Peer, name: str, envelope: Envelope | None) -> Method:
        if peer.grant.ended is not None:
            raise peer.grant.ended.with_traceback(None)
        method = self._methods.get(name)
        if method is None and self._extensions.takes(peer, name):
            return Method(CLIENTS, self._extensions.relay)
        if method is None or (envelope is not None and method.era == "handshake"):
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {name[:100]}")
        return method

    def _handle(self, method: Method, request: Request) -> None:
        try:
            if request.envelope is not None and self._suspended.resume_if_retry(request):
                return
            result = method.handle(request)
            if result is LATER:
                return
            if isinstance(result, CoroutineType):
                scope = trio.CancelScope()
                request.on_cancel = scope.cancel
                finish = partial(_finish, request, result, scope)
                self._tasks.start_temporary("request", finish, on_bug=request.crash)
            else:
                request.succeed(result)
        except RpcError as error:
            request.fail(error)
        except Exception:
            self._events.report_bug("request")
            request.crash()

    def _notice(self, peer: Peer, message: Message) -> None:
        if message.method == "notifications/cancelled":
            cancellation = peek(message.params, Cancellation)
            if cancellation and (request := peer.requests.get(cancellation.request_id)):
                request.cancel()
        elif message.method == "notifications/initialized":
            peer.end_handshake()
        elif message.method == "notifications/roots/list_changed":
            roots_changed(peer)
        elif message.method is not None and message.method not in self._methods:
            self._extensions.notify(peer, message.method, message.params)


async def _finish(
    request: Request, work: Coroutine[Any, Any, object], scope: trio.CancelScope
) -> None:
    if not request.open:
        return work.close()
    with scope:
        try:
            request.succeed(await work)
        except RpcError as error:
            request.fail(error)
