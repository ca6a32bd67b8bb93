"""Builds the gateway, handing each part what it uses."""

import os
from collections.abc import Callable

from mcpd.config.settings import DaemonConfig, Limits
from mcpd.daemon.sinks import Sinks
from mcpd.gateway.auth.access import Tokens
from mcpd.gateway.auth.stored_sessions import StoredSessions
from mcpd.gateway.auth.tenancy import Tenancy
from mcpd.gateway.auth.tickets import Tickets
from mcpd.gateway.calls.checks import STANDARD_CHECKS, Check
from mcpd.gateway.calls.pipeline import Pipeline
from mcpd.gateway.calls.servers import ServerTools
from mcpd.gateway.control.filter import CatalogFilter
from mcpd.gateway.control.held import HeldCalls
from mcpd.gateway.control.listing import ToolView
from mcpd.gateway.control.pins import Pins
from mcpd.gateway.gateway import Gateway
from mcpd.gateway.handlers.administration import AdminMethods
from mcpd.gateway.handlers.control import ControlMethods
from mcpd.gateway.handlers.daemon import DaemonMethods
from mcpd.gateway.handlers.diagnostics import DiagnosticMethods
from mcpd.gateway.handlers.events import EventMethods
from mcpd.gateway.handlers.extensions import Extensions
from mcpd.gateway.handlers.handshake import HelloMethod
from mcpd.gateway.handlers.lists import ListMethods
from mcpd.gateway.handlers.registry import RegistryMethods
from mcpd.gateway.handlers.resources import ResourceMethods
from mcpd.gateway.handlers.servers import ServerMethods
from mcpd.gateway.handlers.session_servers import SessionServers
from mcpd.gateway.handlers.session_terms import SessionTerms
from mcpd.gateway.handlers.sessions import SessionMethods
from mcpd.gateway.handlers.tasks import TaskMethods
from mcpd.gateway.handlers.tools import ToolMethods
from mcpd.gateway.methods import method_table
from mcpd.gateway.own.source import OwnTools
from mcpd.gateway.recorder import Recorder
from mcpd.gateway.relay import Relays
from mcpd.gateway.scripts import Scripts
from mcpd.gateway.tool_groups import ToolGroups
from mcpd.gateway.workflows.composite import WorkflowTools
from mcpd.gateway.workflows.installed import InstalledWorkflows
from mcpd.gateway.workflows.methods import WorkflowMethods
from mcpd.gateway.workflows.own_servers import OwnServers
from mcpd.gateway.workflows.services import RunServices
from mcpd.supervision.assembly import Supervision
from mcpd.supervision.reload import Reloader
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream
from mcpd.workflows.journal import Journal


def build_gateway(
    supervision: Supervision,
    *,
    tasks: TaskSupervisor,
    events: EventStream,
    sinks: Sinks,
    limits: Limits,
    settings: Callable[[], DaemonConfig],
    reloader: Reloader,
    registry: RegistryMethods,
    daemon: DaemonMethods,
    tokens: Tokens,
    tickets: Tickets,
    tenancy: Tenancy,
    stored: StoredSessions | None,
    installed: InstalledWorkflows,
    journal: Journal,
    tool_filter: CatalogFilter,
    pins: Pins,
) -> Gateway:
    supervisor = supervision.supervisor
    recorder = Recorder(
        events,
        settings,
        lambda: installed.settings,
        sinks.history,
        sinks.tracer,
        supervision.poller.after_read,
    )
    relays = Relays(tasks, events, recorder)
    pipeline = Pipeline((), tasks, events, recorder)
    held = HeldCalls(events, limits.held_calls)
    groups = ToolGroups(installed, settings)
    scripts = Scripts(supervision.spawner, limits)
    own_tools = OwnTools(tool_filter, groups, pipeline, scripts, tasks)
    # A refusal comes before the arguments' check, which would show a hidden tool's schema. A person
    # comes after it, so as not to be asked about a call that can't run.
    pipeline.use_checks(
        [
            Check(tool_filter.may_refuse, before=tool_filter.judge, if_restricted=True),
            *STANDARD_CHECKS,
            Check(lambda tool: bool(tool_filter.rules), before=held.check),
            Check(after=own_tools.shorten, if_restricted=True),
        ]
    )
    for_runs = RunServices(
        installed=installed,
        journal=journal,
        pipeline=pipeline,
        tool_filter=tool_filter,
        scripts=scripts,
        relays=relays,
        tracer=sinks.tracer,
        events=events,
        budget=supervision.budget,
        spawner=supervision.spawner,
        environment=dict(os.environ),
        own_servers=OwnServers(supervisor.private),
    )
    server_tools = ServerTools(
        relays, lambda request, server, tool: ToolView(tool_filter, request).shows(server, tool)
    )
    pipeline.sources = own_tools, WorkflowTools(for_runs, tasks), server_tools
    methods = method_table(
        hello=HelloMethod(tokens, supervisor, tool_filter),
        tools=ToolMethods(pipeline, relays),
        lists=ListMethods(tool_filter, groups, relays, settings),
        resources=ResourceMethods(relays, settings),
        tasks=TaskMethods(relays),
        servers=ServerMethods(supervisor, reloader, installed),
        sessions=SessionMethods(
            tenancy,
            stored,
            SessionTerms(supervisor, installed, tool_filter),
            SessionServers(supervisor),
            sinks.usage,
        ),
        admin=AdminMethods(supervisor, reloader, supervision.spawner, events.redactor),
        events=EventMethods(events, tasks),
        workflows=WorkflowMethods(for_runs),
        diagnostics=DiagnosticMethods(sinks.logs, sinks.tap),
        history=sinks.history,
        daemon=daemon,
        control=ControlMethods(tool_filter, held, pins, groups),
        tool_filter=tool_filter,
        tickets=tickets,
        settings=settings,
        registry=registry,
    )
    gateway = Gateway(
        methods,
        extensions=Extensions(relays, tool_filter),
        supervisor=supervisor,
        events=events,
        tasks=tasks,
        budget=supervision.budget,
        limits=limits,
        require_profile=tool_filter.require_profile,
    )

    def filter_changed() -> None:
        pipeline.recompile_checks()
        gateway.announcer.visibility_changed()

    # Lower layers can't import higher ones, so they are handed what to call.
    supervisor.on_list_change = gateway.announcer.servers_changed
    supervisor.on_output = sinks.follow_output
    daemon.open_requests = gateway.open_requests
    supervisor.on_tools = pins.observe
    tool_filter.on_change = filter_changed
    pins.on_accept = gateway.announcer.visibility_changed
    installed.on_change = gateway.announcer.workflows_changed
    sinks.metrics.in_flight.set_function(lambda: relays.in_flight)
    return gateway
