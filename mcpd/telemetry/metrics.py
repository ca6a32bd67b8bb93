"""Prometheus metrics, derived from the event stream."""

import platform
from collections.abc import Iterable
from itertools import islice
from time import perf_counter
from typing import Any, NoReturn

import prometheus_client
import trio
from prometheus_client import CollectorRegistry, Counter, Gauge

from mcpd import __version__
from mcpd.telemetry.events import Event
from mcpd.telemetry.families import Distribution, Family, Number, counter, gauge, histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("idle", "starting", "ready", "backoff", "failed", "stopping", "stopped")
REASONS = ("exit", "hang", "start_failed", "protocol", "limit")
OUTCOMES = ("ok", "error")
LISTENERS = ("websocket", "http", "unix")
MOST_TOOLS = 10_000
MOST_TOOLS_AT_ZERO = 1000
LAG_INTERVAL = 1.0

CALL_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_START_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)

_Series = tuple[list[Number], Distribution]

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.registry)
        self._tools: dict[str, frozenset[str]] = {}
        self._series: dict[tuple[str, str, str | None, str], _Series] = {}
        """Those that each kind of request counts in, to spare a look-up in each family."""
        self._state = gauge("server_state", "1 for the state that a server is in.", "state")
        self._restarts = counter(
            "server_restarts_total",
            "Failures: exit, hang, start_failed, protocol or limit.",
            "reason",
        )
        self._starts = histogram(
            "server_start_duration_seconds", "Time from launch to ready.", bounds=_START_BUCKETS
        )
        self._requests = counter(
            "requests_total",
            "Requests that ended ok, in error, cancelled or with an error's kind.",
            "method",
            "outcome",
        )
        self._durations = histogram(
            "request_duration_seconds",
            "Time from a request to its answer.",
            "method",
            bounds=CALL_BUCKETS,
        )
        self._tool_calls = counter(
            "tool_calls_total", "Calls of each listed tool.", "tool", "outcome"
        )
        self._families: list[Family[Any]] = [self._state, self._restarts, self._starts]
        self._families += self._requests, self._durations, self._tool_calls
        self.in_flight = self._gauge(
            "requests_in_flight", "Requests that are with a server, or wait for one."
        )
        self.clients = self._gauge(
            "clients", "Clients of each listener: websocket, unix or http.", "door"
        )
        self._lag = self._gauge(
            "event_loop_lag_seconds", "How late a timer that fires each second was."
        )
        self._bugs = Counter(
            "mcpd_bugs_total", "Exceptions in mcpd's own code.", ["part"], registry=self.registry
        )
        self._bugs.labels("request")  # so that the family is there to alert on
        build = self._gauge("build_info", "The running versions.", "version", "python")
        build.labels(__version__, platform.python_version()).set(1)
        for listener in LISTENERS:
            self.clients.labels(listener)

    def __call__(self, event: Event) -> None:
        server = event.server
        if event.outcome is not None:
            if server in self._tools and not event.refused:
                tool = event.tool if event.tool in self._tools[server] else None
                key = server, event.method or "", tool, event.outcome
                counters, durations = self._series.get(key) or self._find_series(*key)
                for number in counters:
                    number.value += 1
                durations.observe((event.duration_ms or 0) / 1000)
        elif event.part is not None:
            self._bugs.labels(event.part).inc()
        elif server is not None:
            self._follow_server(server, event)

    def track_tools(self, server: str, names: Iterable[str], *, alone: bool) -> None:
        """Give a series to each tool that `server` lists. Unless `alone`, others keep theirs."""
        if server not in self._tools:
            return
        kept = self._tools[server] if not alone and len(self._tools[server]) < MOST_TOOLS else ()
        tools = self._tools[server] = frozenset([*kept, *islice(names, MOST_TOOLS)])
        self._tool_calls.remove(server, but=tools)
        self._series.clear()
        # The others' series begin with their first call, as making one takes time.
        at_zero = islice(tools, MOST_TOOLS_AT_ZERO)
        self._tool_calls.start((server, tool, outcome) for tool in at_zero for outcome in OUTCOMES)

    def render(self) -> bytes:
        of_servers = "".join(family.render() for family in self._families)
        return prometheus_client.generate_latest(self.registry) + of_servers.encode()

    async def watch_loop(self) -> NoReturn:
        while True:
            due = perf_counter() + LAG_INTERVAL  # trio's clock leaves out the longest hold-ups
            await trio.sleep(LAG_INTERVAL)
            self._lag.set(max(0, perf_counter() - due))

    def _find_series(self, server: str, method: str, tool: str | None, outcome: str) -> _Series:
        counters = [self._requests[server, method, outcome]]
        if tool is not None:
            counters.append(self._tool_calls[server, tool, outcome])
        self._series[server, method, tool, outcome] = counters, self._durations[server, method]
        return self._series[server, method, tool, outcome]

    def _follow_server(self, server: str, event: Event) -> None:
        if event.type == "mcp_server_added":
            self._tools[server] = frozenset()
            self._restarts.start((server, reason) for reason in REASONS)
            self._requests.start((server, "tools/call", outcome) for outcome in OUTCOMES)
            self._durations.start([(server, "tools/call")])
            self._starts.start([(server,)])
        if server not in self._tools:
            return
        match event.type:
            case "mcp_server_added" | "mcp_server_state":
                for state in STATES:
                    self._state[server, state].set(state == event.state)
            case "mcp_server_start":
                self._starts[server,].observe((event.duration_ms or 0) / 1000)
            case "mcp_server_crash" if event.reason and not event.repeat:
                self._restarts[server, event.reason].inc()
            case "mcp_server_removed":
                del self._tools[server]
                self._series.clear()
                for family in self._families:
                    family.remove(server)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"mcpd_{name}", text, labels, registry=self.registry)
