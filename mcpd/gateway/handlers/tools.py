"""`tools/call`, `mcpd/invoke` and `mcpd/tools/validate`: the requests that name a tool."""

from functools import partial
from typing import Literal

from msgspec import Raw, Struct, field

from mcpd.connection.calls import Answer
from mcpd.gateway.calls.call import ToolCall
from mcpd.gateway.calls.pipeline import Pipeline
from mcpd.gateway.control.filter import CatalogFilter
from mcpd.gateway.control.listing import ToolView
from mcpd.gateway.discovery import require_reachable
from mcpd.gateway.handlers.durations import Seconds, seconds
from mcpd.gateway.peer import Peer
from mcpd.gateway.relay import Relays
from mcpd.gateway.request import LATER, Request
from mcpd.gateway.routing import find_tool_of
from mcpd.protocol import results, translation
from mcpd.protocol.errors import Kind, McpdError, RpcError, invalid_params
from mcpd.protocol.messages import (
    ABSENT,
    EMPTY,
    NULL,
    Fields,
    Reply,
    fields,
    parse,
    peek,
    text_field,
)
from mcpd.protocol.names import SEPARATOR
from mcpd.protocol.schemas import Mismatch


class Invocation(Struct):
    mcp: str
    tool: str | None = None
    params: Raw = EMPTY
    resource: str | None = None
    timeout: Seconds | None = None
    meta: Raw = field(default=ABSENT, name="_meta")

    @property
    def arguments(self) -> Raw:
        fields(self.params, "`params`")
        return EMPTY if self.params == NULL else self.params

    @property
    def seconds(self) -> float | None:
        return seconds(self.timeout, "timeout") or None


class Value(Struct):
    value: Raw
    content: list[Raw]


class ArgumentsValidity(Struct):
    status: Literal["valid", "invalid", "missing", "unreachable"]
    problems: list[Mismatch] = []


class _RefusedCall(Struct):
    """The params of either method."""

    name: str = ""
    arguments: Raw = ABSENT
    mcp: str | None = None
    tool: str = ""
    params: Raw = ABSENT
    meta: Raw = field(default=ABSENT, name="_meta")


class ToolMethods:
    def __init__(self, pipeline: Pipeline, relays: Relays) -> None:
        self._pipeline = pipeline
        self._relays = relays

    def call(self, request: Request) -> object:
        params = fields(request.params)
        call = ToolCall(request, text_field(params, "name"), params)
        request.on_cancel = partial(self._pipeline.cancel, call)
        self._pipeline.submit(call, _answer_request)
        return LATER

    async def invoke(self, request: Request) -> Value:
        wanted = parse(request.params, Invocation)
        if (wanted.tool is None) == (wanted.resource is None):
            raise invalid_params("give exactly one of `tool` and `resource`")
        params: Fields = {"_meta": wanted.meta} if wanted.meta else {}
        if wanted.tool is not None:
            params["arguments"] = wanted.arguments
            call = ToolCall(request, wanted.tool, params, wanted.mcp, wanted.seconds)
            content = await self._pipeline.content_of(call)
        else:
            server, uri = request.caller.directory.find(wanted.mcp), wanted.resource or ""
            content = await self._relays.read(request, server, uri, params, wanted.seconds)
        return Value(content.value, content.blocks)

    def refused(self, peer: Peer, params: Raw, error: RpcError) -> None:
        said = peek(params, _RefusedCall) or _RefusedCall()
        server, tool = said.mcp or peer.directory.pinned, said.name or said.tool
        if server is None and SEPARATOR in tool:
            server, _, tool = tool.partition(SEPARATOR)
        if tool:
            self._pipeline.refuse(
                peer, server, tool, said.arguments or said.params, said.meta, error
            )


def _answer_request(call: ToolCall, answer: Answer) -> None:
    request = call.request
    if isinstance(answer, Reply) and answer.result:
        result = answer.result
        if call.from_stateless and request.envelope is None:
            result = translation.with_object_output(translation.to_handshake(result))
        request.succeed(result)
    elif isinstance(answer, McpdError) and answer.kind is Kind.DENIED:
        # A result and not an error, so that a model reads why.
        request.succeed(results.tool_error(request.peer.redactor.text(answer.message)))
    else:
        request.answer(answer)


async def validate(tool_filter: CatalogFilter, request: Request) -> ArgumentsValidity:
    wanted = parse(request.params, Invocation)
    if wanted.tool is None:
        raise invalid_params("`tool` is required")
    caller, arguments = request.caller, wanted.arguments
    try:
        server = caller.directory.find(wanted.mcp)
        require_reachable(caller, server)
        tool = await find_tool_of(
            caller, server, wanted.tool, lambda it: not it.problems(arguments), wanted.seconds
        )
    except McpdError as error:
        absent = error.kind is Kind.SERVER_UNKNOWN
        told = caller.context.phrase(error)
        problem = Mismatch("", caller.redactor.text(f"{told.message} {told.hint}"))
        return ArgumentsValidity("missing" if absent else "unreachable", [problem])
    except RpcError as error:
        return ArgumentsValidity("missing", [Mismatch("", error.message)])
    if not ToolView(tool_filter, request).shows(server, tool, to_workflows=True):
        problem = Mismatch("", f"A profile, a pin or the policy keeps '{tool.label}' back.")
        return ArgumentsValidity("missing", [problem])
    problems = tool.problems(arguments)
    return ArgumentsValidity("invalid" if problems else "valid", problems)
