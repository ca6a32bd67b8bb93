"""Resolve and send, for the tools of servers.

Most replies go straight to the caller. Two kinds can't. A stateless server may want another round,
as `relay.py` describes. And a server may answer with a task, which only a client that has asked for
one, and is of the server's era, can follow. For both, `_go_on_in_task` gets the caller its result.
"""

from collections.abc import Callable
from functools import partial

import trio
from msgspec import Struct

from mcpd.connection.calls import Answer
from mcpd.connection.server_tasks import ServerTask
from mcpd.gateway import routing
from mcpd.gateway.calls.call import OnAnswer, Target, ToolCall
from mcpd.gateway.calls.era_advice import with_era_advice
from mcpd.gateway.calls.task_waiting import result_of_task
from mcpd.gateway.relay import Relay, Relays
from mcpd.gateway.request import Request
from mcpd.protocol.errors import RpcError, internal_error
from mcpd.protocol.messages import EMPTY, Reply
from mcpd.protocol.names import SEPARATOR
from mcpd.protocol.server_tasks import TASKS, has_extension
from mcpd.supervision.filtering import ListedTool
from mcpd.supervision.passthrough import passes_through
from mcpd.supervision.server import Server


class ServerTools:
    def __init__(
        self, relays: Relays, shows: Callable[[Request, Server, ListedTool], bool]
    ) -> None:
        self._relays = relays
        self._shows = shows

    def claims(self, call: ToolCall) -> bool:
        return True

    def find(self, call: ToolCall) -> Target | None:
        caller = call.request.peer
        if call.server_name is None:
            server, tool = routing.known_tool(caller, call.name)
        else:
            server = _named_server(call, call.server_name)
            filtered = server.catalog_for(caller)
            tool = None if filtered is None else filtered.tools.get(call.name)
        if server is None or tool is None or call.mismatches(tool):
            return None
        call.server, call.event.server = server, server.label
        return _ServerTarget(self._relays, server, tool)

    async def discover(self, call: ToolCall) -> Target:
        caller, began = call.request.peer, trio.current_time()
        try:
            with self._relays.waiting():
                if call.server_name is None:
                    _guess_server(call)
                    server, tool = await routing.find_tool(caller, call.name, call.fits)
                else:
                    server = _named_server(call, call.server_name)
                    tool = await routing.find_tool_of(
                        caller, server, call.name, call.fits, call.time_left
                    )
        except routing.UnknownName as unknown:
            close = [name for name in unknown.close if self._may_suggest(call, name)]
            raise routing.UnknownName("tool", call.name, close) from None
        _attribute(call, server)
        return _ServerTarget(self._relays, server, tool, trio.current_time() - began)

    def _may_suggest(self, call: ToolCall, name: str) -> bool:
        caller, server, tool = call.request.peer, call.server, None
        if call.server_name is None:
            server, tool = routing.known_tool(caller, name)
        elif server and (filtered := server.catalog_for(caller)):
            tool = filtered.tools[name]
        return server is not None and tool is not None and self._shows(call.request, server, tool)


class _ServerTarget(Struct, gc=False):
    _relays: Relays
    _server: Server
    tool: ListedTool
    _waited: float = 0.0
    _follows_task: bool = False

    def send(self, call: ToolCall, on_answer: OnAnswer) -> None:
        request, tool, params = call.request, self.tool, call.params
        params["name"] = tool.name
        answered = partial(self._answered, call, on_answer)
        timeout = None if call.timeout is None else call.time_left
        repeatable = tool.config.retry_safe_calls and tool.repeatable
        # By position, since keywords would take a Struct twice as long.
        relay = Relay("tools/call", params, answered, request, timeout, self._waited, repeatable)
        if "task" in params or tool.needs_task or request.envelope is not None:
            relay.takes_task = self._arrange_task(call)
        call.relay, call.stop, call.outcome = relay, relay.cancel, "completed"
        self._relays.in_flight += 1
        relay.send(request, self._server)

    def _arrange_task(self, call: ToolCall) -> bool:
        """Ask for a task if one is wanted or needed. Return whether the answer may be one."""
        self._follows_task = _follows_task(call)
        if call.request.envelope is not None or not self._follows_task:
            call.params.pop("task", None)
            if self.tool.needs_task and not _is_left_alone(call, self._server):
                call.params["task"] = EMPTY
        return self._follows_task or "task" in call.params

    def _answered(self, call: ToolCall, on_answer: OnAnswer, answer: Answer) -> None:
        """This runs in the server's task, which must not pay for a bug in it."""
        self._relays.in_flight -= 1
        relay = call.relay
        assert relay is not None
        try:
            if (relay.stateless or relay.takes_task) and isinstance(answer, Reply):
                answer = relay.examine(call.request, self._server, answer)
                if isinstance(answer, Reply) and not self._can_pass_on(call, relay, answer):
                    return self._go_on_in_task(call, relay, answer, on_answer)
            if isinstance(answer, Reply):
                call.from_stateless = relay.stateless
                answer = self._for_caller(call, relay.task, answer)
            on_answer(call, answer)
        except Exception:
            self._relays.events.report_bug("request")
            call.request.crash()

    def _can_pass_on(self, call: ToolCall, relay: Relay, reply: Reply) -> bool:
        if relay.task is None:
            return relay.is_last(call.request, reply)
        return self._follows_task and relay.stateless == (call.request.envelope is not None)

    def _for_caller(self, call: ToolCall, task: ServerTask | None, reply: Reply) -> Reply:
        """`task` is the one that `reply` announces, if any."""
        if task is not None:
            call.task = task
            return Reply(task.shown(reply.result))
        call.request.note_links(self._server, reply.result, self.tool.page)
        changes_era = call.from_stateless == (call.request.envelope is None)
        if changes_era and self.tool.config.protocol == "auto":
            return with_era_advice(reply, self._server.name, stateless=call.from_stateless)
        return reply

    def _go_on_in_task(
        self, call: ToolCall, first: Relay, first_reply: Reply, on_answer: OnAnswer
    ) -> None:
        """Play the further rounds, and wait for a task that the caller can't follow."""
        relays, request, server, params = self._relays, call.request, self._server, call.params
        began = call.passed_at or call.began

        async def go_on() -> None:
            try:
                with scope:
                    with relays.waiting():
                        last, reply = await relays.last_round(
                            first, request, server, params, first_reply, began
                        )
                    task, call.from_stateless = last.task, last.stateless
                    if task is None or self._can_pass_on(call, last, reply):
                        return on_answer(call, self._for_caller(call, task, reply))
                    reply = await result_of_task(relays, request, server, task, call.time_left)
                    on_answer(call, self._for_caller(call, None, reply))
            except RpcError as error:
                on_answer(call, error)

        scope = trio.CancelScope()
        call.stop = scope.cancel
        on_bug = partial(on_answer, call, internal_error())
        relays.tasks.start_temporary("request", go_on, on_bug=on_bug)


def _is_clients_own(call: ToolCall) -> bool:
    """Whether it is a client's `tools/call`, whose answer mcpd doesn't read."""
    return call.parent is None and call.server_name is None and call.via is None


def _is_left_alone(call: ToolCall, server: Server) -> bool:
    """Whether a client that could have asked its own server for a task gets that one's refusal."""
    request = call.request
    could_ask = request.envelope is None and _is_clients_own(call)
    return could_ask and passes_through(server.declaration, request.context)


def _follows_task(call: ToolCall) -> bool:
    """Whether its caller has said that it can be answered with a task."""
    request = call.request
    if request.envelope is None:
        return "task" in call.params and _is_clients_own(call)
    return has_extension(request.capabilities, TASKS) and _is_clients_own(call)


def _named_server(call: ToolCall, name: str) -> Server:
    find = call.request.peer.directory.find if call.parent is None else call.parent.find_server
    server = find(name)
    _attribute(call, server)
    return server


def _guess_server(call: ToolCall) -> None:
    """By the name alone, for the record of a call whose tool may never be found."""
    directory = call.request.peer.directory
    prefix, separator, rest = call.name.partition(SEPARATOR)
    server = directory.view.servers.get(directory.pinned or prefix)
    if server is not None and (directory.pinned or separator):
        _attribute(call, server)
        call.event.tool = call.name if directory.pinned else rest


def _attribute(call: ToolCall, server: Server) -> None:
    call.server, call.event.server = server, server.label
