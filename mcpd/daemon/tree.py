"""The supervision tree: builds the daemon's branches, and stops them in order."""

import gc
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from socket import gethostname

import trio
from msgspec import Struct

from mcpd.config.errors import ConfigError
from mcpd.config.paths import StateDir
from mcpd.config.settings import Config, DaemonConfig, Limits
from mcpd.daemon import descriptors
from mcpd.daemon.config_standing import ConfigStanding
from mcpd.daemon.sd_notify import SdNotifier
from mcpd.daemon.sinks import Sinks
from mcpd.daemon.startup import Endpoints
from mcpd.daemon.storage import Storage
from mcpd.daemon.wiring import build_gateway
from mcpd.gateway.auth.access import Tokens
from mcpd.gateway.auth.tenancy import Tenancy
from mcpd.gateway.auth.tickets import Tickets
from mcpd.gateway.control.filter import CatalogFilter
from mcpd.gateway.control.pins import Pins
from mcpd.gateway.handlers.daemon import DaemonMethods
from mcpd.gateway.handlers.registry import RegistryMethods
from mcpd.gateway.workflows.installed import InstalledWorkflows
from mcpd.listeners.accept import Acceptor
from mcpd.listeners.http.guard import Guard
from mcpd.listeners.http.port import HttpPort
from mcpd.listeners.http.streamable import Streamable
from mcpd.listeners.table import ConnectionTable
from mcpd.protocol.names import server_slug
from mcpd.supervision.assembly import Supervision, open_supervision
from mcpd.supervision.reload import Reloader
from mcpd.supervision.resolved import ResolvedServer
from mcpd.supervision.server import Server
from mcpd.tasks import TaskSupervisor, open_branch
from mcpd.telemetry.capacity_metrics import CapacityMetrics
from mcpd.telemetry.events import EventStream
from mcpd.telemetry.process_metrics import ProcessTrees
from mcpd.workflows.journal import Journal


class Branches(Struct):
    housekeeping: TaskSupervisor
    sessions: TaskSupervisor
    requests: TaskSupervisor
    listeners: TaskSupervisor


@asynccontextmanager
async def open_daemon(
    config: Config,
    load: Callable[[], Config],
    state: StateDir,
    events: EventStream,
    endpoints: Endpoints,
    *,
    eagerly: bool = True,
) -> AsyncIterator["Daemon"]:
    """Serve until the block is left. `load` reads `config` anew.

    Branches end from the inside out, so each outlives those that use it: a run that is cut off
    still finds the journal, and its `exec` the reaper.
    """
    limits = descriptors.fit(config.daemon.limits, events)
    private = [config.path] if config.path else []
    async with (
        open_supervision(limits, state, events, state.oauth, private) as supervision,
        open_branch(events.report_bug) as housekeeping,
        open_branch(events.report_bug) as sessions,
        open_branch(events.report_bug) as requests,
        open_branch(events.report_bug) as listeners,
    ):
        supervision.supervisor.starts_eagerly = eagerly
        branches = Branches(housekeeping, sessions, requests, listeners)
        daemon = Daemon(config, load, state, events, endpoints, limits, supervision, branches)
        await daemon.start()
        yield daemon
        await daemon.stop()


class Daemon:
    def __init__(
        self,
        config: Config,
        load: Callable[[], Config],
        state: StateDir,
        events: EventStream,
        endpoints: Endpoints,
        limits: Limits,
        supervision: Supervision,
        branches: Branches,
    ) -> None:
        self._events = events
        self._endpoints = endpoints
        self._housekeeping = branches.housekeeping
        self._supervisor = supervisor = supervision.supervisor
        self._sinks = Sinks(config.daemon, state, events)
        self._notifier = SdNotifier({})
        standing = ConfigStanding(config, load, state, events)
        self._reloader = Reloader(config, standing.load, state, supervisor, events)
        self._tokens = tokens = Tokens(endpoints.tokens)
        self._installed = InstalledWorkflows(config, events)
        self._journal = Journal(state.journal, config.workflows, events)
        self._pins = Pins(state.pins, events)
        self._filter = CatalogFilter(config, self._pins)
        node = config.daemon.node or server_slug(gethostname().split(".")[0])
        tickets = Tickets(endpoints.admin_token, endpoints.url, branches.sessions)
        tenancy = Tenancy(supervisor, tokens, events, branches.sessions, limits=limits, node=node)
        self._storage = storage = None
        if config.store is not None:
            self._storage = storage = Storage(config.store, config.daemon, state, tenancy, events)
            tokens.restore = storage.sessions.restore
        self._gateway = gateway = build_gateway(
            supervision,
            tasks=branches.requests,
            events=events,
            sinks=self._sinks,
            limits=limits,
            settings=self._settings,
            reloader=self._reloader,
            registry=RegistryMethods(self._reloader, supervisor, state),
            daemon=DaemonMethods(
                self._reloader, lambda: standing.problems, endpoints.url, self._is_store_down
            ),
            tokens=tokens,
            tickets=tickets,
            tenancy=tenancy,
            stored=None if storage is None else storage.sessions,
            installed=self._installed,
            journal=self._journal,
            tool_filter=self._filter,
            pins=self._pins,
        )
        metrics, budget = self._sinks.metrics, supervision.budget
        table = ConnectionTable(limits.connections, events)
        saved = None if storage is None else storage.http
        self._port = port = HttpPort(
            gateway,
            Streamable(
                gateway,
                node=node,
                budget=budget,
                events=events,
                tasks=branches.requests,
                saved=saved,
            ),
            Guard(config.daemon, tokens, tickets),
            supervision.poller,
            tickets=tickets,
            metrics=metrics,
            settings=self._settings,
            node=node,
            table=table,
        )
        self._acceptor = Acceptor(
            gateway,
            port,
            supervision.poller,
            tasks=branches.listeners,
            events=events,
            metrics=metrics,
            budget=budget,
            table=table,
            tokens=tokens,
        )
        events.redactor.add(endpoints.tokens)
        events.redactor.add(secret for entry in config.servers for secret in entry.secrets)
        supervisor.on_catalog = self._track_tools
        self._reloader.followers += self._follow_settings, standing.accept
        gauges = self._sinks.tenants
        gauges.open.set_function(lambda: len(tenancy.sessions))
        gauges.store_down.set_function(self._is_store_down)
        metrics.registry.register(ProcessTrees(supervisor.process_groups))
        metrics.registry.register(CapacityMetrics(supervisor.capacity))

    async def start(self) -> None:
        # All that was imported is here to stay, so collections needn't visit it. This comes before
        # any server starts, as its first connection would never be collected either.
        gc.freeze()
        keep = self._housekeeping.start_permanent
        self._sinks.start(self._housekeeping)
        self._reloader.begin()
        await self._installed.refresh()
        keep("config_watcher", self._reloader.watch)
        keep("pins", self._pins.run)
        keep("projects", self._reloader.forget_unused_projects)
        keep("workflow_watcher", self._installed.watch)
        keep("journal", self._journal.run)
        if self._storage is not None:
            self._storage.start(self._housekeeping)
        self._acceptor.start(self._endpoints.sockets, self._endpoints.tls)
        if self._endpoints.files is not None:
            serve = partial(self._acceptor.serve, tls=None)
            keep("state_files", partial(self._endpoints.files.keep, serve, self._events))
        self._events.info(f"Listening on {self._endpoints.url}.")
        for warning in self._endpoints.warnings:
            self._events.warn(warning)

    def report_to(self, notifier: SdNotifier) -> None:
        """Tell the service manager that the daemon is ready, and how it fares from now on."""
        self._notifier = notifier
        for event in self._events.after(0, self._events.seq):
            notifier(event)
        self._events.add_sink(notifier)
        self._reloader.announced = notifier.reloading
        self._housekeeping.start_permanent("sd_notify", notifier.run)
        notifier.ready()

    def reload_on(self, hangups: AsyncIterator[int]) -> None:
        self._housekeeping.start_permanent("sighup", partial(self._reload_on, hangups))

    async def drain_on(self, signals: AsyncIterator[int]) -> None:
        """Wait for a signal, and then for the calls under way. A second signal cuts that short."""
        number = await anext(signals)
        self._events.info(f"Stopping on {signal.Signals(number).name}.")
        self._reloader.close()
        self._notifier.stopping()
        for listener in self._endpoints.inherited:
            self._acceptor.stop_accepting(listener)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on_next, signals, nursery.cancel_scope)
            try:
                await self._hand_over()
            finally:
                self._gateway.begin_drain()
            nursery.cancel_scope.relative_deadline = self._settings().drain_timeout
            await self._gateway.wait_idle()
            nursery.cancel_scope.cancel()

    async def _hand_over(self) -> None:
        """Fail `/readyz` but go on serving, until the load balancer has noticed.

        Otherwise each request that came in between would be refused, and few clients try again.
        """
        if self._storage is not None:
            self._gateway.hands_over = True
            if self._port.is_watched:
                await trio.sleep(self._storage.store.settings.handover)

    async def stop(self) -> None:
        self._reloader.close()
        await self._supervisor.shut_down()
        with trio.move_on_after(1):
            await self._gateway.wait_idle()
        await self._acceptor.say_goodbye()
        if self._storage is not None:
            await self._storage.aclose()
        await self._sinks.finish()

    async def _reload_on(self, hangups: AsyncIterator[int]) -> None:
        async for _ in hangups:
            try:
                await self._reloader.reload()
                self._events.info("Reloaded on SIGHUP.")
            except ConfigError as error:
                self._events.warn(f"Not reloaded: {error}")

    def _is_store_down(self) -> bool:
        return self._storage is not None and not self._storage.store.is_up

    def _settings(self) -> DaemonConfig:
        return self._reloader.settings

    def _follow_settings(self, config: Config) -> None:
        self._events.redactor.add(named.token for named in config.tokens.values())
        self._tokens.follow(config.tokens)
        if self._storage is not None and config.store is not None:
            self._storage.follow(config.store)
        self._installed.follow(config)
        self._filter.follow(config)
        self._journal.writer.settings = config.workflows

    def _track_tools(self, server: Server, resolved: ResolvedServer) -> None:
        if resolved.filtered is not None:
            names = map(self._events.redactor.text, resolved.filtered.tools)
            alone = resolved is server.resolver.usual
            self._sinks.metrics.track_tools(server.label, names, alone=alone)


async def _cancel_on_next(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()
