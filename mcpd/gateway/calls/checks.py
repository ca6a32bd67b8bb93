"""Check: what may turn a call away once its tool is known, or turn down its result."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Raw, Struct

from mcpd.connection.calls import Answer
from mcpd.gateway.calls.call import ResultCheck, ToolCall
from mcpd.protocol import headers, results
from mcpd.protocol.errors import RpcError
from mcpd.protocol.messages import ABSENT, Reply, peek
from mcpd.protocol.questions import input_required
from mcpd.supervision.filtering import ListedTool


class Wait(Struct, frozen=True):
    """A check's word that it can't tell yet. Only this costs the call a task.

    Anything may change meanwhile, so afterwards the call is resolved and checked anew.
    """

    until: Callable[[], Awaitable[object]]
    """Raises the `RpcError` that turns the call away."""


class Check(Struct, frozen=True):
    """Each part returns the answer to give instead, or None to let the call go on."""

    applies_to: Callable[[ListedTool], bool] = lambda tool: False
    """The tools on which every call meets it."""
    before: Callable[[ToolCall, ListedTool], Answer | Wait] | None = None
    after: ResultCheck | None = None
    if_restricted: bool = False
    """Whether a call that `is_restricted` meets it on all other tools too."""


class SelectedChecks:
    def __init__(self, checks: Sequence[Check]) -> None:
        self.before = tuple(check.before for check in checks if check.before)
        self.after = tuple(check.after for check in checks if check.after)


class CompiledChecks:
    """Those that apply to one tool, so that a call pays for no feature that isn't in use."""

    def __init__(self, checks: Sequence[Check], tool: ListedTool, edition: int) -> None:
        self.edition = edition
        self.usual = SelectedChecks([it for it in checks if it.applies_to(tool)])
        self.restricted = SelectedChecks(
            [it for it in checks if it.if_restricted or it.applies_to(tool)]
        )


def _check_headers(call: ToolCall, tool: ListedTool) -> Answer:
    """A stateless HTTP request repeats the arguments that the tool's schema marks."""
    sent = call.request.peer.mirrored_headers
    if sent is None or call.server_name is not None or call.via is not None:
        return None
    try:
        headers.check(sent, "tools/call", call.params, tool.param_headers)
    except RpcError as mismatch:
        return mismatch
    return None


def _check_arguments(call: ToolCall, tool: ListedTool) -> Answer:
    """A result and not an error, so that a model reads it and can correct itself."""
    problems = call.mismatches(tool)
    if not problems:
        return None
    lines = [f"Invalid arguments for {tool.noun} '{tool.label}':", *(f"- {it}" for it in problems)]
    return Reply(results.tool_error("\n".join(lines)))


class _AnyBlock(Struct):
    type: str


class _CheckedResult(Struct, rename="camel"):
    content: list[_AnyBlock]
    structured_content: Raw = ABSENT
    is_error: bool | None = None


def _check_result(call: ToolCall, tool: ListedTool, raw: Raw) -> Answer:
    is_wanted = tool.config.validate_results
    if is_wanted is None:
        is_wanted = call.event.tenant is not None
    if not is_wanted or call.server is None or (call.from_stateless and input_required(raw)):
        return None
    flaw = _flaw_in(peek(raw, _CheckedResult), tool)
    if flaw is not None:  # the call may have been resolved by a stored catalog
        latest = call.server.catalog_for(call.request.peer)
        if latest is not None and latest.tools.get(tool.label, tool) is not tool:
            flaw = _flaw_in(peek(raw, _CheckedResult), latest.tools[tool.label])
    return None if flaw is None else call.server.errors.bad_reply(flaw, "completed")


def _flaw_in(result: _CheckedResult | None, tool: ListedTool) -> str | None:
    if result is None:
        return "isn't a tool result"
    if result.is_error or tool.output_schema is None:
        return None
    if not result.structured_content:
        return f"lacks the structured content that the outputSchema of '{tool.label}' promises"
    problems = tool.output_schema.problems(result.structured_content)
    if problems:
        return f"breaks the outputSchema of '{tool.label}' ({'; '.join(map(str, problems))})"
    return None


STANDARD_CHECKS = (
    Check(lambda tool: bool(tool.param_headers), before=_check_headers),
    Check(lambda tool: tool.config.validate_arguments is not False, before=_check_arguments),
    Check(lambda tool: bool(tool.config.validate_results), after=_check_result, if_restricted=True),
)
