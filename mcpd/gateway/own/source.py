"""mcpd's own tools: resolve and send, for the call pipeline.

`call_tool` and `run_code` do nothing to a server themselves. Each makes further calls, which
pass the whole pipeline as their caller's own. Those can't name mcpd's own tools in turn.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import trio
from msgspec import Raw, Struct

from mcpd.connection.calls import Answer
from mcpd.gateway.calls.call import OnAnswer, Target, ToolCall
from mcpd.gateway.calls.pipeline import Pipeline
from mcpd.gateway.control.filter import CatalogFilter
from mcpd.gateway.control.listing import ToolView
from mcpd.gateway.control.own_definitions import OWN_NAMES, own_tools
from mcpd.gateway.own.results import LargeResults, ReadRequest
from mcpd.gateway.own.run_code import run_code
from mcpd.gateway.own.search import Names, Query, ToolSearch, describe
from mcpd.gateway.scripts import Scripts
from mcpd.gateway.tool_groups import ToolGroups
from mcpd.protocol import results
from mcpd.protocol.errors import INVALID_PARAMS, RpcError, internal_error
from mcpd.protocol.messages import EMPTY, Reply, parse
from mcpd.supervision.filtering import ListedTool
from mcpd.tasks import TaskSupervisor


class _InnerCall(Struct):
    name: str
    arguments: Raw = EMPTY


class _OwnTarget(Struct):
    tool: ListedTool
    sender: Callable[[ToolCall, OnAnswer], None]

    def send(self, call: ToolCall, on_answer: OnAnswer) -> None:
        self.sender(call, on_answer)


class OwnTools:
    def __init__(
        self,
        tool_filter: CatalogFilter,
        groups: ToolGroups,
        pipeline: Pipeline,
        scripts: Scripts,
        tasks: TaskSupervisor,
    ) -> None:
        self._filter = tool_filter
        self._groups = groups
        self._pipeline = pipeline
        self._tasks = tasks
        self._large = LargeResults(tasks)
        self._search = ToolSearch()
        self._senders: dict[str, Callable[[ToolCall, OnAnswer], None]] = {
            "find_tools": partial(self._in_task, self._find_tools),
            "describe_tools": partial(self._in_task, self._describe_tools),
            "call_read_tool": self._call_tool,
            "call_tool": self._call_tool,
            "read_result": self._read_result,
            "run_code": partial(self._in_task, partial(run_code, scripts, pipeline)),
        }

    def claims(self, call: ToolCall) -> bool:
        if call.name not in OWN_NAMES or call.server_name is not None or call.via is not None:
            return False
        return call.name in own_tools(self._filter.profile_of(call.request.peer))

    def find(self, call: ToolCall) -> Target:
        tool = own_tools(self._filter.profile_of(call.request.peer)).get(call.name)
        if tool is None:  # any more, after a wait
            raise RpcError(INVALID_PARAMS, f"Unknown tool {call.name!r}.")
        return _OwnTarget(tool, self._senders[call.name])

    async def discover(self, call: ToolCall) -> Target:
        return self.find(call)

    def shorten(self, call: ToolCall, tool: ListedTool, result: Raw) -> Answer:
        """Only what a model would read: not a script's or a step's result, nor `mcpd/invoke`'s."""
        request = call.request
        if request.peer.profile is None and request.peer.grant.bound is None:
            return None
        if call.server_name is not None or call.via is not None or call.name == "read_result":
            return None
        limit = self._limit_of(call)
        short = None if limit is None else self._large.shorten(result, request.principal, limit)
        return None if short is None else Reply(short)

    def _limit_of(self, call: ToolCall) -> int | None:
        try:
            return self._filter.profile_of(call.request.peer).max_result
        except RpcError:  # the profile was removed while the call ran
            return None

    def _call_tool(self, call: ToolCall, on_answer: OnAnswer) -> None:
        wanted = parse(call.arguments, _InnerCall)
        # The other params go along: the progress token, and the answers to a server's questions.
        inner = ToolCall(call.request, wanted.name, call.params | {"arguments": wanted.arguments})
        inner.via = call.name

        def answered(inner: ToolCall, answer: Answer) -> None:
            call.outcome, call.from_stateless = inner.outcome, inner.from_stateless
            if isinstance(answer, RpcError) and answer.code == INVALID_PARAMS and not inner.tool:
                answer = Reply(results.tool_error(f"{answer.message} Try find_tools."))
            on_answer(call, answer)

        call.stop = partial(self._pipeline.cancel, inner)
        self._pipeline.submit(inner, answered)

    def _read_result(self, call: ToolCall, on_answer: OnAnswer) -> None:
        wanted, limit = parse(call.arguments, ReadRequest), self._limit_of(call)
        assert limit is not None
        on_answer(call, Reply(self._large.read(wanted, call.request.principal, limit)))

    def _in_task(
        self, work: Callable[[ToolCall, Raw], Awaitable[Raw]], call: ToolCall, on_answer: OnAnswer
    ) -> None:
        scope, arguments = trio.CancelScope(), call.arguments
        call.stop = scope.cancel

        async def run() -> None:
            try:
                with scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    on_answer(call, Reply(await work(call, arguments)))
            except RpcError as error:
                on_answer(call, error)

        self._tasks.start_temporary(
            "request", run, on_bug=partial(on_answer, call, internal_error())
        )

    async def _find_tools(self, call: ToolCall, arguments: Raw) -> Raw:
        groups, absent = await self._groups.of(call.request.caller)
        view = ToolView(self._filter, call.request)
        return await self._search.find(parse(arguments, Query), view, groups, absent)

    async def _describe_tools(self, call: ToolCall, arguments: Raw) -> Raw:
        groups, _ = await self._groups.of(call.request.caller)
        return describe(parse(arguments, Names), ToolView(self._filter, call.request), groups)
