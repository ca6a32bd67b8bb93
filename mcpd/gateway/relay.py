"""Handing a request to a server, for as many rounds as that takes.

A `Relay` is one round, and nearly every request has no other. Only a stateless server asks for
more: for answers to its questions, or to be told that it may use a task. A stateless client that
can do that by itself is given the reply as it is. For any other caller mcpd does it, in a task.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import trio
from msgspec import Raw

from mcpd.connection.calls import Answer, Call, Waiter
from mcpd.connection.server_tasks import ServerTask
from mcpd.gateway.questions import to_handshake
from mcpd.gateway.recorder import Ending, Recorder
from mcpd.gateway.request import Request
from mcpd.gateway.task_routing import keep_task
from mcpd.protocol import translation
from mcpd.protocol.errors import HEADER_MISMATCH, UNSUPPORTED_VERSION, RpcError, internal_error
from mcpd.protocol.messages import Fields, Reply, peek
from mcpd.protocol.questions import ROOTS, InputRequired, input_required
from mcpd.protocol.results import Content
from mcpd.protocol.server_tasks import created_task, insists_on_task
from mcpd.supervision.instance import Instance
from mcpd.supervision.server import Server
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream

MOST_ROUNDS = 100

_REPEATABLE = frozenset(
    {
        "completion/complete",
        "prompts/get",
        "resources/read",
        "resources/subscribe",
        "tasks/get",
        "tasks/list",
        "tasks/result",
    }
)
_TASK_CHANGES = ("tasks/cancel", "tasks/update")


class Relay(Call):
    """A call on a client's behalf."""

    instance: Instance | None = None
    task: ServerTask | None = None
    """The one that its reply has announced."""
    on_end: Callable[[Answer], None] | None = None
    """For one that is waited for: is told at once of an answer that ends the request."""

    def send(self, request: Request, server: Server) -> None:
        """Never raises: a refusal is its answer."""
        if not request.open:  # cancelled after its task had been woken
            return self.cancel()
        peer = request.peer
        self.of_tenant = peer.context.tenant is not None
        try:
            instance = self.instance = server.instance_in(peer.context, peer)
            level = peer.log_level
            if request.envelope is not None:
                level = request.envelope.log_level
                if instance.declared.owner is not None:
                    instance.declared.owner = request
            if level is not None:
                instance.subscriptions.want_logs(level)
            instance.submit(self)
        except RpcError as error:
            self.settle(error)

    @property
    def roots(self) -> Raw | None:
        return None if self.instance is None else self.instance.declared.roots

    def examine(self, request: Request, server: Server, reply: Reply) -> Reply | RpcError:
        """Call this as the reply is read: the server's next message may be about its task."""
        if self.takes_task and self.method == "tools/call" and self.instance is not None:
            state = created_task(reply.result, stateless=self.stateless)
            if state is not None:
                self.task = keep_task(request.caller, self.instance, self, state)
        if self.stateless and reply.error:
            error = reply.as_error()
            if error.code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):  # about mcpd, not the caller
                flaw = f"rejects mcpd's request ({error.message})"
                return server.errors.bad_reply(flaw, "not_sent")
        return reply

    def is_last(self, request: Request, reply: Reply) -> bool:
        """Whether `reply` is for the caller, and calls for no further round of mcpd's."""
        if not self.stateless:
            return True
        if reply.error:
            return self.takes_task or self._is_direct(request) or not insists_on_task(reply)
        wanted = input_required(reply.result)
        return wanted is None or (self._is_direct(request) and not self._has_roots_for(wanted))

    def next_round(self, params: Fields, *, takes_task: bool) -> "Relay":
        relay = Relay(self.method, params, None, self.audience, self.timeout, on_end=self.on_end)
        relay.repeatable, relay.takes_task = self.repeatable, takes_task
        return relay

    def _is_direct(self, request: Request) -> bool:
        """Whether this is a stateless caller's own request, and not one made on its behalf."""
        is_own = request.method == self.method and not request.runs_workflow
        return is_own and request.envelope is not None

    def _has_roots_for(self, wanted: InputRequired) -> bool:
        return bool(self.roots) and any(it.method == ROOTS for it in wanted.input_requests.values())


class Relays:
    """What all relays share."""

    def __init__(self, tasks: TaskSupervisor, events: EventStream, recorder: Recorder) -> None:
        self.tasks = tasks
        self.events = events
        self.in_flight = 0
        """How many requests are with a server, or waiting for one."""
        self._recorder = recorder

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count a request in `in_flight` meanwhile."""
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    async def forward(
        self,
        request: Request,
        server: Server,
        method: str,
        params: Fields,
        *,
        uri: str | None = None,
        timeout: float | None = None,
        task: str | None = None,
        waited: float = 0,
    ) -> Raw:
        """Relay a request that is no tool call, and return its result."""
        began = perf_counter()
        is_known = method in _REPEATABLE or method in _TASK_CHANGES
        event = self._recorder.draft(method if is_known else "other", request.peer)
        if method == "tasks/result":  # it is answered when the task ends
            timeout = server.config.max_request_time
        event.server, event.uri, event.task_id = server.label, uri, task
        params = self._recorder.trace(event, request, params)

        def record(answer: Answer) -> None:
            if event.outcome is None:
                self._recorder.ended(Ending(event, answer, server, began, first.written_at))

        first = Relay(method, params, None, request, timeout, waited, on_end=record)
        first.repeatable, first.takes_task = method in _REPEATABLE, method.startswith("tasks/")
        try:
            with self.waiting():
                reply = await self._exchange(first, request, server)
                last, reply = await self.last_round(first, request, server, params, reply, began)
        except RpcError as error:
            record(error)
            raise
        finally:
            record(None)
            first.on_end = None  # a cycle, which would keep the request until a collection
        result = reply.unwrap()
        request.note_links(server, result)
        if last.stateless and request.envelope is None:
            return translation.to_handshake(result)
        return result

    async def read(
        self,
        request: Request,
        server: Server,
        uri: str,
        params: Fields,
        timeout: float | None,
        task: str | None = None,
    ) -> Content:
        """A resource, for a caller that wants its value."""
        params = params | {"uri": uri}
        result = await self.forward(
            request, server, "resources/read", params, uri=uri, timeout=timeout, task=task
        )
        return peek(result, Content) or Content()

    async def last_round(
        self,
        first: Relay,
        request: Request,
        server: Server,
        params: Fields,
        reply: Reply,
        began: float,
    ) -> tuple[Relay, Reply]:
        """Go on from `reply` to `first`, which had `params`, until one is for the caller.

        The request `began` at that time by `perf_counter`.
        """
        relay, rounds = first, 1
        while not relay.is_last(request, reply):
            wanted = None if reply.error else input_required(reply.result)
            if wanted is not None:
                too_many = len(wanted.input_requests) > to_handshake.MOST_QUESTIONS
                if too_many or rounds >= MOST_ROUNDS:
                    raise server.errors.bad_reply("asks for input without end")
                limit = server.config.max_request_time
                with trio.move_on_after(max(0, began + limit - perf_counter())) as asking:
                    params = await to_handshake.next_params(request, params, wanted, relay.roots)
                if asking.cancelled_caught:
                    errors = server.errors
                    raise errors.timed_out(first.method, limit, "max_request_time", "unknown")
            # One that insists on a task has refused to run the call, so this is no repetition.
            relay = relay.next_round(params, takes_task=relay.takes_task or wanted is None)
            await trio.lowlevel.checkpoint_if_cancelled()
            reply, rounds = await self._exchange(relay, request, server), rounds + 1
        return relay, reply

    async def _exchange(self, relay: Relay, request: Request, server: Server) -> Reply:
        """Send a relay that has no `on_answer` yet, and wait for its reply."""

        def answered(answer: Answer) -> None:
            try:
                if isinstance(answer, Reply):
                    answer = relay.examine(request, server, answer)
                is_last = not isinstance(answer, Reply) or relay.is_last(request, answer)
                if is_last and relay.on_end is not None:
                    relay.on_end(answer)
            except Exception:  # this runs in the server's task, which must not pay for it
                self.events.report_bug("request")
                answer = internal_error()
            waiter(answer)

        waiter, relay.on_answer = Waiter(), answered
        relay.send(request, server)
        return await waiter.wait(relay.cancel)
