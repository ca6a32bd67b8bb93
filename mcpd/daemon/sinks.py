"""All that records the daemon's work: metrics, usage, history, servers' logs, the audit file."""

from functools import partial
from pathlib import Path

import trio

from mcpd.config.paths import StateDir
from mcpd.config.settings import DaemonConfig
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.audit import AuditFile, AuditLog
from mcpd.telemetry.events import ENDINGS, EventStream
from mcpd.telemetry.history.keeper import History
from mcpd.telemetry.metrics import Metrics
from mcpd.telemetry.output import OutputLog
from mcpd.telemetry.server_logs.store import LogStore
from mcpd.telemetry.tenant_metrics import DroppedRecords, TenantMetrics
from mcpd.telemetry.tracing.choice import choose_tracer
from mcpd.telemetry.usage.meter import Usage
from mcpd.telemetry.wiretap import Wiretap
from mcpd.telemetry.workflow_metrics import WorkflowMetrics

LAST_SAVE_TIMEOUT = 5.0
LAST_EXPORT_TIMEOUT = 1.0


class Sinks:
    def __init__(self, config: DaemonConfig, state: StateDir, events: EventStream) -> None:
        self.metrics = Metrics()
        self.usage = Usage(state.usage, events)
        self.history = _open_history(config, state, events)
        self.logs = LogStore(state.logs, events, config.server_logs) if config.server_logs else None
        self.tap = Wiretap(events.redactor)
        self.tracer = choose_tracer(events)
        self._events = events
        self._audit = _open_audit_log(config)
        registry = self.metrics.registry
        events.add_sink(self.metrics, ENDINGS)
        self.tenants = TenantMetrics(registry)
        events.add_tenant_sink(self.tenants)
        events.add_tenant_sink(self.usage)
        events.add_sink(WorkflowMetrics(registry))
        if audit := self._audit:
            events.add_sink(audit, ENDINGS)
            text = "Lines that the audit file couldn't take."
            registry.register(DroppedRecords("audit_lines", text, lambda: audit.dropped))
        if history := self.history:
            events.add_sink(history)
            text = "Calls that the history couldn't take."
            registry.register(DroppedRecords("history_calls", text, lambda: history.losses.count))

    def start(self, tasks: TaskSupervisor) -> None:
        tasks.start_permanent("lag_timer", self.metrics.watch_loop)
        tasks.start_permanent("usage", self.usage.writer.run)
        if self.history:
            tasks.start_permanent("history", self.history.writer.run)
        if self.logs:
            tasks.start_permanent("server_logs", self.logs.writer.run)
        if self._audit:
            tasks.start_permanent("audit", partial(self._audit.watch, self._events))

    def follow_output(self, output: OutputLog) -> None:
        output.tap = self.tap
        if self.logs:
            self.logs.follow(output)

    async def finish(self) -> None:
        """Write out what is still in memory."""
        with trio.move_on_after(LAST_SAVE_TIMEOUT):
            await self.usage.close()
            if self.history:
                await self.history.close()
            if self.logs:
                await self.logs.close()
        with trio.move_on_after(LAST_EXPORT_TIMEOUT):
            if self.tracer.records:
                await trio.to_thread.run_sync(self.tracer.close, abandon_on_cancel=True)
        if self._audit:
            await trio.to_thread.run_sync(self._audit.close)


def _open_history(config: DaemonConfig, state: StateDir, events: EventStream) -> History | None:
    if not config.history:
        return None
    return History(state.history, events, config.history, config.history_size)


def _open_audit_log(config: DaemonConfig) -> AuditLog | None:
    if not config.audit_log:
        return None
    return AuditLog(
        AuditFile(Path(config.audit_log), config.audit_log_size, config.audit_log_count)
    )
