"""Recording each request for a server, once, however it ends: its event, history and span."""

import operator
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from time import perf_counter

from msgspec import Raw, Struct, field

from mcpd.config.settings import DaemonConfig, WorkflowSettings
from mcpd.connection.calls import Answer
from mcpd.gateway.peer import Peer
from mcpd.gateway.reasons import reason_for, reason_without_values
from mcpd.gateway.request import Request
from mcpd.protocol import results, trace_context
from mcpd.protocol.errors import McpdError, RpcError
from mcpd.protocol.messages import EMPTY, Fields, Reply, encode, peek
from mcpd.protocol.revisions import STATELESS
from mcpd.supervision.server import Server
from mcpd.telemetry.events import Event, EventStream, EventType
from mcpd.telemetry.history.keeper import History
from mcpd.telemetry.redaction import LONGEST_REMARK
from mcpd.telemetry.tracing.spans import Attributes, Span, Tracer

MICROSECOND = 1e-6

_EVENT_TYPES: dict[str, EventType] = {
    "tools/call": "mcp_tool_responded",
    "resources/read": "mcp_resource_read",
}


class Ending(Struct, gc=False):
    """How a request ended. The times are by `perf_counter`."""

    draft: Event
    answer: Answer
    server: Server | None
    began: float
    sent_at: float | None
    """None if it never left mcpd."""
    params: Fields | None = None
    """Only a tool call has them, and goes into the history."""
    at: float = field(default_factory=perf_counter)


class Recorder:
    def __init__(
        self,
        events: EventStream,
        settings: Callable[[], DaemonConfig],
        workflow_settings: Callable[[], WorkflowSettings] = WorkflowSettings,
        history: History | None = None,
        tracer: Tracer | None = None,
        put_off: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self._put_off = put_off
        self._endings: deque[Ending] = deque()
        self._tracer = tracer or Tracer()
        self._spans: dict[int | None, tuple[Span, Attributes]] = {}
        self._events = events
        self._history = history
        self._settings = settings
        self._workflow_settings = workflow_settings
        # No daemon makes a call a microsecond, so the next one's ids begin above this one's.
        self._call_ids = count(time.time_ns() // 1000)

    def draft(self, method: str, peer: Peer, tool: str | None = None) -> Event:
        """The event of a request's end, to be filled in as more becomes known."""
        tenant, viewpoint = peer.context.tenant, peer.context.viewpoint
        return Event(
            _EVENT_TYPES.get(method, "mcp_request_answered"),
            "debug",
            call_id=next(self._call_ids),
            method=method,
            tool=tool,
            client=peer.name,
            app=viewpoint.app or peer.program,
            project=viewpoint.project,
            tenant=None if tenant is None else tenant.attribution,
        )

    def trace(self, draft: Event, request: Request, params: Fields) -> Fields:
        """Begin its span. Return the params for the server, which continue the trace."""
        own = trace_context.from_meta(params["_meta"]) if "_meta" in params else None
        parent = own or request.trace
        if parent is None and not self._tracer.records:
            return params
        span = self._tracer.begin(draft, parent)
        assert span.context is not None
        draft.trace_id = trace_context.trace_id(span.context)
        if self._tracer.records:
            self._spans[draft.call_id] = span, self._attributes(draft, request, params)
        return params if span.context is own else trace_context.with_context(params, span.context)

    def refused(self, draft: Event, error: RpcError, arguments: Raw, meta: Raw) -> None:
        """A tool call that never became a request."""
        span = self._tracer.begin(draft, trace_context.from_meta(meta))
        draft.refused = True
        draft.trace_id = trace_context.trace_id(span.context) if span.context else None
        self._spans[draft.call_id] = span, {}
        self.tool_called(draft, {})
        self.ended(Ending(draft, error, None, perf_counter(), None, {"arguments": arguments}))

    def tool_called(self, draft: Event, params: Fields) -> None:
        arguments = params.get("arguments") if self._settings().log_arguments else None
        self._events.emit_tool_called(draft, arguments)

    def ended(self, ending: Ending) -> None:
        """Never raises."""
        self._endings.append(ending)
        self._catch_up()

    def ended_soon(self, ending: Ending) -> None:
        """Let the other replies of this read go out first. Records keep their order."""
        self._endings.append(ending)
        if len(self._endings) == 1:
            self._put_off(self._catch_up)

    def _catch_up(self) -> None:
        while self._endings:
            try:
                self._record(self._endings.popleft())
            except Exception:  # callers are still owed their answers
                self._events.report_bug("telemetry")

    def _record(self, ending: Ending) -> None:
        draft, answer = ending.draft, ending.answer
        sent_at, server, params = ending.sent_at, ending.server, ending.params
        draft.duration_ms = duration_ms = (ending.at - ending.began) // MICROSECOND / 1000
        if isinstance(answer, Reply):
            failed = bool(answer.error) or results.is_error(answer.result)
            draft.outcome = "error" if failed else "ok"
        elif isinstance(answer, McpdError):
            failed, draft.outcome = True, answer.kind.label
            sent_at = None if answer.outcome == "not_sent" else sent_at
        else:
            failed = answer is not None
            draft.outcome = "error" if failed else "cancelled"
        if sent_at is None:
            draft.sent, draft.wait_ms = False, duration_ms
        else:
            draft.wait_ms = (sent_at - ending.began) // MICROSECOND / 1000
        draft.is_error = failed
        if server is not None and not draft.refused:
            server.traffic.count(duration_ms, failed=failed)
        if failed:
            draft.error = self._reason(draft, answer)
        self._events.emit(draft)
        if self._history is not None and params is not None:
            settings = self._settings()
            if settings.log_arguments or settings.log_results:
                self._history.add(draft, *self._values(draft, params, answer))
            else:
                self._history.add(draft)
        if draft.call_id in self._spans:
            span, attributes = self._spans.pop(draft.call_id)
            span.end(draft, {**attributes, **_error_attributes(draft, answer)})

    def _attributes(self, draft: Event, request: Request, params: Fields) -> Attributes:
        clean = self._events.clean_name
        attributes = {
            "mcp.protocol.version": STATELESS if request.envelope else request.peer.revision
        }
        if draft.task_id is None:
            attributes["jsonrpc.request.id"] = self._events.redactor.beginning(str(request.id), 100)
        if draft.method == "prompts/get":
            attributes["gen_ai.prompt.name"] = clean(peek(encode(params.get("name")), str) or "")
        return attributes

    def _may_keep_values(self, event: Event) -> bool:
        return event.tenant is None or self._workflow_settings().store_tenant_values

    def _reason(self, event: Event, answer: Answer) -> str:
        if not self._may_keep_values(event):
            return reason_without_values(answer, sent=event.sent is not False)
        said = (answer.error or answer.result) if isinstance(answer, Reply) else b""
        if len(said) > LONGEST_REMARK:
            return self._events.redactor.opening(said)
        return reason_for(answer, with_stderr=event.tenant is None)

    def _values(
        self, event: Event, params: Fields, answer: Answer
    ) -> tuple[str | None, str | None]:
        settings = self._settings()
        if not self._may_keep_values(event):
            return None, None
        result = answer.result if isinstance(answer, Reply) else None
        stored = self._events.redactor.for_record
        return (
            stored(params.get("arguments") or EMPTY) if settings.log_arguments else None,
            stored(result) if settings.log_results and result else None,
        )


def _error_attributes(event: Event, answer: Answer) -> Attributes:
    if not event.is_error:
        return {}
    error = answer.as_error() if isinstance(answer, Reply) and answer.error else answer
    if not isinstance(error, RpcError):
        return {"error.type": "tool_error"}
    code = str(int(error.code))
    return {"error.type": code, "rpc.response.status_code": code}
