"""The event stream. Logs, metrics and subscribers all read it, so they can't disagree."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal

import msgspec
import trio
from msgspec import Raw, Struct

from mcpd.protocol import scanning
from mcpd.protocol.names import WORKFLOWS
from mcpd.telemetry.redaction import Redactor

Level = Literal["debug", "info", "warning", "error"]
EventType = Literal[
    "call_decided",
    "call_held",
    "config_loaded",
    "egress_denied",
    "gap",
    "log",
    "mcp_request_answered",
    "mcp_resource_read",
    "mcp_server_added",
    "mcp_server_crash",
    "mcp_server_removed",
    "mcp_server_start",
    "mcp_server_state",
    "mcp_server_stop",
    "mcp_tool_called",
    "mcp_tool_responded",
    "mcp_tools_changed",
    "model_answered",
    "session_closed",
    "session_opened",
    "session_rotated",
    "session_updated",
    "workflow_finished",
    "workflow_started",
    "workflow_step_finished",
    "workflow_task_finished",
    "workflow_task_started",
]

HISTORY = 4096
LONGEST_TEXT = 2000
MOST_NAMES = 10_000

ENDINGS = ("mcp_tool_responded", "mcp_resource_read", "mcp_request_answered")
FREQUENT = ("mcp_tool_called", *ENDINGS)
"""The types that come with every request."""


class Attribution(Struct, frozen=True, gc=False):
    """Whose work something is, as the broker said when it opened the session."""

    session: str
    app_id: str | None
    user_id: str | None
    broker: str


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class Event(Struct, gc=False, omit_defaults=True, rename="camel"):
    type: EventType
    level: Level
    server: str | None = None
    message: str | None = None
    seq: int = 0
    time: float = 0.0

    state: str | None = None
    reason: str | None = None
    pid: int | None = None
    exit_status: int | None = None
    repeat: bool | None = None
    """For a crash: the same tenant's credentials have failed before, so it isn't counted."""
    host: str | None = None
    port: int | None = None
    part: str | None = None
    """For a bug in mcpd: the kind of task that it was in."""

    call_id: int | None = None
    method: str | None = None
    tool: str | None = None
    uri: str | None = None
    arguments: Any = None
    outcome: str | None = None
    is_error: bool | None = None
    refused: bool | None = None
    """True for a call that was turned away by its role, a limit, its name or the policy."""
    sent: bool | None = None
    """False for a request that certainly didn't run."""
    error: str | None = None
    duration_ms: float | None = None
    wait_ms: float | None = None
    trace_id: str | None = None
    client: str | None = None
    app: str | None = None
    project: str | None = None

    id: str | None = None
    """A held call's."""
    added: list[str] | None = None
    changed: list[str] | None = None
    removed: list[str] | None = None

    workflow: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    status: str | None = None
    calls: int | None = None
    verb: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    tenant: Attribution | None = None

    @property
    def ends_server_request(self) -> bool:
        """Whether it counts in usage. A workflow's or a script's doesn't, because its steps do."""
        is_composite = self.server in (WORKFLOWS, None)
        return self.outcome is not None and not self.refused and not is_composite

    def to_wire(self) -> dict[str, Any]:
        wire: dict[str, Any] = msgspec.to_builtins(self)
        wire["time"] = timestamp(self.time)
        if wire.pop("tenant", None) and (who := self.tenant):
            labels = {"session": who.session, "appId": who.app_id, "userId": who.user_id}
            wire |= {key: label for key, label in labels.items() if label is not None}
        return wire


class _ToolCalled(Struct, gc=False):
    """Half of all events are these, and few are ever read. This is a sixth of an `Event`'s size."""

    seq: int
    time: float
    server: str | None
    call_id: int | None
    tool: str | None
    task_id: str | None
    tenant: Attribution | None

    def as_event(self) -> Event:
        return Event("mcp_tool_called", "debug", **msgspec.structs.asdict(self))


Sink = Callable[[Event], None]


class EventStream:
    """Numbers and redacts events, hands them to sinks, and keeps the latest for readers."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self.common_redactor = Redactor(redactor)
        """Knows the daemon's secrets and no tenant's, whose ordinary words would garble text."""
        self.seq = 0
        self._sinks: list[Sink] = []
        self._tenant_sinks: list[Sink] = []
        self._frequent_sinks: dict[str, list[Sink]] = {kind: [] for kind in FREQUENT}
        self._history: deque[Event | _ToolCalled] = deque(maxlen=HISTORY)
        self._news: trio.Event | None = None

    def add_sink(self, sink: Sink, frequent: Iterable[str] = ()) -> None:
        """It gets every event, but of the `FREQUENT` types only those that it asks for."""
        self._sinks.append(sink)
        for kind in frequent:
            self._frequent_sinks[kind].append(sink)

    def add_tenant_sink(self, sink: Sink) -> None:
        """It gets the events that have a tenant, though not every `mcp_tool_called`."""
        self._tenant_sinks.append(sink)

    def emit(self, event: Event) -> None:
        self.seq = event.seq = self.seq + 1
        event.time = time.time()
        has_text = event.message or event.error or event.uri or event.arguments is not None
        names = event.tool, event.client, event.app, event.project
        if has_text or not self.redactor.harmless.issuperset(names):
            self._redact(event)
        self._history.append(event)
        sinks = self._frequent_sinks.get(event.type, self._sinks)
        for sink in sinks if event.tenant is None else sinks + self._tenant_sinks:
            try:
                sink(event)
            except Exception:  # whoever emits is not at fault
                if event.part is None:
                    self.report_bug("telemetry")
        if self._news is not None:
            self._news.set()
            self._news = None

    def emit_tool_called(self, draft: Event, arguments: Raw | None) -> None:
        """`draft` is the event of the call's end, as far as it is known."""
        seq, tool = self.seq + 1, draft.tool
        called = _ToolCalled(
            seq, time.time(), draft.server, draft.call_id, tool, draft.task_id, draft.tenant
        )
        is_awaited = self._news is not None or self._frequent_sinks["mcp_tool_called"]
        if is_awaited or arguments is not None or tool not in self.redactor.harmless:
            event = called.as_event()
            event.arguments = arguments
            self.emit(event)
        else:
            self.seq = seq
            self._history.append(called)

    def info(self, message: str, server: str | None = None) -> None:
        self.emit(Event("log", "info", server, message))

    def warn(self, message: str, server: str | None = None) -> None:
        self.emit(Event("log", "warning", server, message))

    def report_bug(self, part: str, server: str | None = None) -> None:
        """Log the exception that is being handled. Its end, which names the fault, must fit."""
        trace = self.redactor.text(traceback.format_exc())
        message = f"Traceback: …{trace[20 - LONGEST_TEXT :]}"
        self.emit(Event("log", "error", server, message, part=part))

    async def wait_after(self, seq: int) -> None:
        await trio.lowlevel.checkpoint()
        while self.seq <= seq:
            if self._news is None:
                self._news = trio.Event()
            await self._news.wait()

    def after(self, seq: int, limit: int) -> list[Event]:
        """Up to `limit` of the events that follow `seq`, from the oldest that is still kept."""
        start = max(0, len(self._history) - (self.seq - seq))
        kept = islice(self._history, start, start + limit)
        return [it if isinstance(it, Event) else it.as_event() for it in kept]

    def _clean(self, text: str) -> str:
        return self.redactor.beginning(text, LONGEST_TEXT).encode(errors="replace").decode()

    def _redact(self, event: Event) -> None:
        event.message = event.message and self._clean(event.message)
        event.host = event.host and self._clean(event.host)
        event.uri = event.uri and self._clean(event.uri)
        event.error = event.error and " ".join(self._clean(event.error).split())
        if event.arguments is not None:
            event.arguments = self._clean_arguments(event.arguments)
        names = event.tool, event.client, event.app, event.project
        cleaned = [None if name is None else self.clean_name(name) for name in names]
        event.tool, event.client, event.app, event.project = cleaned
        self.redactor.harmless.add(None)  # so that `emit` can look up all four names at once

    def clean_name(self, name: str) -> str:
        """Redact a text that is apt to come again."""
        if name in self.redactor.harmless:
            return name
        cleaned = self._clean(name)
        if cleaned == name:
            if len(self.redactor.harmless) >= MOST_NAMES:  # most are of clients that have left
                self.redactor.harmless.clear()
            self.redactor.harmless.add(name)
        return cleaned

    def _clean_arguments(self, arguments: Raw) -> object:
        if len(arguments) <= LONGEST_TEXT:
            try:
                return self.redactor.value(msgspec.json.decode(arguments))
            except msgspec.DecodeError:
                pass
        return self._clean(next(scanning.unescaped(arguments)))
