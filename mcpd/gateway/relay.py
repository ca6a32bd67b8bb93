"""Handing a request to a server, for as many rounds as that takes."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import trio
from msgspec import Raw, Struct

from mcpd.connection.calls import Answer, Call, Waiter
from mcpd.connection.server_tasks import ServerTask
from mcpd.gateway.questions import to_handshake
from mcpd.gateway.recorder import Recorder
from mcpd.gateway.request import Request
from mcpd.gateway.task_routing import keep_task
from mcpd.protocol import translation
from mcpd.protocol.errors import HEADER_MISMATCH, UNSUPPORTED_VERSION, RpcError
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


class Relays:
    """What all relays share."""

    def __init__(self, tasks: TaskSupervisor, events: EventStream, recorder: Recorder) -> None:
        self.tasks = tasks
        self.events = events
        self.in_flight = 0
        """How many requests are with a server, or waiting for one."""
        self._recorder = recorder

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
        began, waiter = perf_counter(), Waiter()
        is_about_task = method.startswith("tasks/")
        is_known = method in _REPEATABLE or method in _TASK_CHANGES
        event = self._recorder.draft(method if is_known else "other", request.peer)
        if method == "tasks/result":  # it is answered when the task ends
            timeout = server.config.max_request_time
        event.server, event.uri, event.task_id = server.label, uri, task
        params = self._recorder.trace(event, request, params)

        def answered(answer: Answer) -> None:
            self._recorder.ended(event, answer, server, began, relay.sent_at)
            waiter(answer)

        repeatable = method in _REPEATABLE
        relay = Relay(
            self,
            request,
            server,
            method,
            params,
            answered,
            timeout,
            repeatable,
            is_about_task,
            waited,
        )
        relay.send()
        result = (await waiter.wait(relay.cancel)).unwrap()
        request.note_links(server, result)
        if relay.from_stateless and request.envelope is None:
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


class Relay(Struct, eq=False):
    """One request for one server. That is one call, unless the server wants further rounds."""

    _relays: Relays
    _request: Request
    _server: Server
    _method: str
    _params: Fields
    _on_answer: Callable[[Answer], None] | None
    _timeout: float | None
    _repeatable: bool
    _takes_task: bool
    """Whether the server may answer a tool call with a task."""
    _waited: float

    task: ServerTask | None = None
    from_stateless: bool = False
    """Whether the answer came from a server of that era."""
    _first_call: Call | None = None
    _call: Call | None = None
    _instance: Instance | None = None
    _roots: Raw | None = None
    _rounds: int = 1
    _between_rounds: trio.CancelScope | None = None

    @property
    def sent_at(self) -> float | None:
        """When it first left for the server, by `perf_counter`."""
        return None if self._first_call is None else self._first_call.written_at

    def send(self) -> None:
        request = self._request
        peer = request.peer
        call = self._call = Call(
            self._method,
            self._params,
            self._answered,
            request,
            self._timeout,
            self._waited,
            peer.context.tenant is not None,
            self._repeatable,
            self._takes_task,
        )
        if self._first_call is None:
            self._first_call = call
            self._relays.in_flight += 1
        if not request.open:  # cancelled after its task had been woken
            return call.cancel()
        try:
            instance = self._instance = self._server.instance_in(peer.context, peer)
            self._roots = instance.declared.roots
            level = peer.log_level
            if request.envelope is not None:
                level = request.envelope.log_level
                if instance.declared.owner is not None:
                    instance.declared.owner = request
            if level is not None:
                instance.subscriptions.want_logs(level)
            instance.submit(call)
        except RpcError as error:
            call.settle(error)

    def cancel(self) -> None:
        if self._between_rounds is not None:
            self._between_rounds.cancel()
        if self._call is not None:
            self._call.cancel()
        self._settle(None)

    def _settle(self, answer: Answer) -> None:
        on_answer = self._on_answer
        if on_answer is not None:
            self._on_answer, self._params = None, {}
            self._relays.in_flight -= 1
            on_answer(answer)

    def _answered(self, answer: Answer) -> None:
        try:
            if self._takes_task and self._method == "tools/call" and isinstance(answer, Reply):
                self._keep_task(answer.result)
            if self._call is not None and self._call.stateless and isinstance(answer, Reply):
                self._take_stateless(answer)
            else:
                self._settle(answer)
        except Exception:  # this runs in the server's tasks, which must not pay for it
            self._relays.events.report_bug("request")
            self._request.crash()

    def _send_again(self) -> None:
        self._rounds, self._waited = self._rounds + 1, 0.0
        self.send()

    def _keep_task(self, result: Raw) -> None:
        call, instance = self._call, self._instance
        state = None if call is None else created_task(result, stateless=call.stateless)
        if call is not None and instance is not None and state is not None:
            self.task = keep_task(self._request.caller, instance, call, state)

    def _take_stateless(self, reply: Reply) -> None:
        self.from_stateless = True
        if reply.error:
            if not self._takes_task and not self._is_direct() and insists_on_task(reply):
                self._takes_task = True  # it refused to run the call, so this is no repetition
                return self._send_again()
            error = reply.as_error()
            if error.code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):  # about mcpd, not the caller
                flaw = f"rejects mcpd's request ({error.message})"
                return self._settle(self._server.errors.bad_reply(flaw, "not_sent"))
            return self._settle(reply)
        wanted = input_required(reply.result)
        if wanted is None or self._caller_can_answer(wanted):
            return self._settle(reply)
        self._between_rounds = scope = trio.CancelScope()
        next_round = partial(self._next_round, wanted, scope)
        self._relays.tasks.start_temporary("request", next_round, on_bug=self._request.crash)

    def _is_direct(self) -> bool:
        """Whether this is a stateless caller's own request, and not one made on its behalf."""
        request = self._request
        is_own = request.method == self._method and not request.runs_workflow
        return is_own and request.envelope is not None

    def _caller_can_answer(self, wanted: InputRequired) -> bool:
        """Whether the caller's own retry would be this very request, and mcpd has no say in it."""
        if not self._is_direct():
            return False
        for_roots = any(it.method == ROOTS for it in wanted.input_requests.values())
        return not (for_roots and self._roots)

    async def _next_round(self, wanted: InputRequired, scope: trio.CancelScope) -> None:
        errors, limit = self._server.errors, self._server.config.max_request_time
        if self._rounds >= MOST_ROUNDS or len(wanted.input_requests) > to_handshake.MOST_QUESTIONS:
            return self._settle(errors.bad_reply("asks for input without end"))
        assert self._first_call is not None
        scope.deadline = self._first_call.sent_at + limit
        try:
            with scope:
                params = await to_handshake.next_params(
                    self._request, self._params, wanted, self._roots
                )
                if self._on_answer is not None:
                    self._params = params
                    self._send_again()
                return None
            self._settle(errors.timed_out(self._method, limit, "max_request_time", "unknown"))
        except RpcError as error:
            self._settle(error)
