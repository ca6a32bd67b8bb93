"""The supervisor: every server of the daemon, and which of them each client sees."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import chain

import trio
from msgspec import Struct
from msgspec.structs import replace

from mcpd.config.declarations import Declaration, Listed, Viewpoint, declare
from mcpd.config.scopes.handover import Handover
from mcpd.config.settings import Limits, ServerEntry
from mcpd.connection.opener import TransportOpener
from mcpd.process.sandbox.store import SandboxStore
from mcpd.protocol.catalog import EVERY_CHANGE, Catalog
from mcpd.protocol.errors import Kind, McpdError
from mcpd.supervision.callers import Caller, ListChange
from mcpd.supervision.capacity import InstanceCapacity
from mcpd.supervision.clients import ConnectedClients
from mcpd.supervision.instance import Instance
from mcpd.supervision.launches import FirstLaunches
from mcpd.supervision.resolved import ResolvedServer
from mcpd.supervision.resolver import Resolver
from mcpd.supervision.roster import Roster
from mcpd.supervision.server import Server
from mcpd.supervision.stopped import StoppedServers
from mcpd.supervision.store import CatalogStore
from mcpd.supervision.tenants import Tenant
from mcpd.supervision.views import Identity, View
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream
from mcpd.telemetry.output import OutputLog

MOST_VIEWS = 512


class Difference(Struct):
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []


class Supervisor:
    def __init__(
        self,
        *,
        tasks: TaskSupervisor,
        events: EventStream,
        limits: Limits,
        transports: TransportOpener,
        catalogs: CatalogStore,
        stopped: StoppedServers,
        sandboxes: SandboxStore,
        environment: Mapping[str, str],
    ) -> None:
        self.servers: dict[Identity, Server] = {}
        self.views = {Viewpoint(): View(Viewpoint(), ())}
        self.capacity = InstanceCapacity(limits.instances, events)
        self.starts_eagerly = True
        self.plan: Callable[[Viewpoint], Sequence[Listed]] = lambda viewpoint: ()
        """What the configuration files declare for a viewpoint."""
        self.receive: Callable[[Viewpoint, str, Handover, Mapping[str, str]], Viewpoint]
        """The viewpoint of a bridge that hands an entry over."""
        self.on_list_change: Callable[[ListChange], None] = lambda change: None
        self.on_catalog: Callable[[Server, ResolvedServer], None] = lambda server, resolved: None
        self.on_output: Callable[[OutputLog], None] = lambda output: None
        """Is given each process's output, before there is any."""
        self.on_tools: Callable[[Server, Catalog, bool], None] = lambda *_: None
        self._tasks = tasks
        self._events = events
        self._sandboxes = sandboxes
        self._stopped = stopped
        self._clients = ConnectedClients()
        self._added: dict[str, Listed] = {}
        self._removed: list[Declaration] = []
        self._private: dict[Identity, list[Server]] = {}
        self._roster = Roster(events)
        self._new_resolver = partial(
            Resolver, catalogs=catalogs, events=events, environment=environment
        )
        self._new_instance = partial(
            Instance,
            tasks=tasks,
            events=events,
            capacity=self.capacity,
            launches=FirstLaunches(),
            transports=transports,
            limits=limits,
            environment=environment,
        )

    def view(self, viewpoint: Viewpoint) -> View:
        view = self.views.get(viewpoint)
        if view is not None:
            return view
        if len(self.views) >= MOST_VIEWS:
            self.forget_views(idle_for=0)
        if len(self.views) >= MOST_VIEWS:
            message = f"{MOST_VIEWS} projects are in use already."
            raise McpdError(Kind.OVERLOADED, message, hint="Close some of their clients.")
        self._open_view(viewpoint)
        return self.views[viewpoint]

    def forget_views(self, idle_for: float, keep: Iterable[Viewpoint] = ()) -> None:
        """Let go of the projects that nobody is in, and in which nothing runs."""
        before = trio.current_time() - idle_for
        unused = {point for point, view in self.views.items() if view.unused_since(before)}
        if unused := unused - {Viewpoint(), *keep}:
            for viewpoint in unused:
                del self.views[viewpoint]
            self._reconcile()

    def revise(self, plans: dict[Viewpoint, Sequence[Listed]], *, fully: bool) -> Difference:
        """Follow new plans, touching only what differs. `fully` also undoes `remove`."""
        if fully:
            self._removed.clear()
        for viewpoint, view in self.views.items():
            view.plan = plans[viewpoint] if viewpoint in plans else self.plan(viewpoint)
        return self._reconcile(recheck=True)

    def add(self, entry: ServerEntry) -> Server:
        """Add a server for every viewpoint, until the daemon stops."""
        if entry.name in self.views[Viewpoint()].servers:
            raise McpdError(
                Kind.INVALID_CONFIG,
                f"There is already a server named '{entry.name}'.",
                hint="Choose another name, or remove that server first.",
                server=entry.name,
            )
        listed = self._added[entry.name] = declare(entry)
        self._reconcile()
        return self.servers[listed.declaration.identity]

    def private(self, entry: ServerEntry, workflow: str, in_use: Container[Server]) -> Server:
        """A workflow's own server, which no viewpoint sees. Each tenant gets its own process.

        A name doesn't identify it: a file may be edited while it runs, and definitions sent as text
        may share one. So a namesake is changed to fit only if it isn't `in_use` by some run.
        """
        config = replace(entry.config, start="lazy", sharing="session")
        entry = replace(entry, config=config, scope=f"workflow {workflow}")
        declaration = declare(entry).declaration
        namesakes = self._private.setdefault(declaration.identity, [])
        for server in namesakes:
            if server.declaration == declaration:
                return server
        for server in namesakes:
            if server not in in_use:
                server.update(declaration)
                return server
        namesakes.append(self._create(declaration, private=True))
        return namesakes[-1]

    async def start(self, server: Server, *, again: bool) -> None:
        self._note_stopped(server.declaration.identity, stopped=False)
        await server.start(again=again)

    async def stop(self, server: Server) -> None:
        """Stop a server until someone starts it, even if the daemon restarts meanwhile."""
        lasts = server.config.enabled and server.name not in self._added
        self._note_stopped(server.declaration.identity, stopped=lasts)
        await server.stop()
        await self._stopped.save()

    def _note_stopped(self, identity: Identity, *, stopped: bool) -> None:
        if stopped != (identity in self._stopped):
            self._stopped.note(identity, stopped=stopped)
            self._tasks.start_temporary("stopped_servers", self._stopped.save)

    async def remove(self, server: Server) -> None:
        added = self._added.get(server.name)
        if added is not None and added.declaration is server.declaration:
            del self._added[server.name]
        else:
            self._removed.append(server.declaration)
        self._reconcile()
        await self._see_off(server)

    def attach(self, caller: Caller) -> None:
        """While a client has a connection, its own instances are never stopped for idleness."""
        self.view(caller.context.viewpoint).enter()
        self._clients.arrive(caller.client)

    def detach(self, caller: Caller, *, for_good: bool) -> None:
        self.views[caller.context.viewpoint].leave()
        self._clients.leave(caller.client, for_good=for_good)

    def process_groups(self) -> dict[str, list[int]]:
        """For each server's label. A scrape's thread calls this, so it works on copies."""
        servers = [*self.servers.copy().values(), *chain(*self._private.copy().values())]
        return {it.label: [pid for one in it.instances if (pid := one.pid)] for it in servers}

    async def evict(self, tenant: Tenant) -> None:
        """End every instance that is a tenant's own."""
        evicted = [instance for server in self._every_server() for instance in server.evict(tenant)]
        for instance in evicted:
            await instance.retired.wait()
        await self._sandboxes.forget(tenant.owner)

    async def shut_down(self) -> None:
        servers = self._every_server()
        for server in servers:
            server.retire(0)
        for server in servers:
            await server.wait_settled()

    # What servers report.

    def lists_changed(
        self, server: Server, notifications: set[str], concerns: Callable[[Caller], bool]
    ) -> None:
        def changed_for(caller: Caller) -> Set[str]:
            sees_it = self.views[caller.context.viewpoint].servers.get(server.name) is server
            return {server.name} if sees_it and concerns(caller) else set()

        self.on_list_change(ListChange(notifications, changed_for))

    def catalog_known(self, server: Server, resolved: ResolvedServer) -> None:
        self.on_catalog(server, resolved)

    def catalog_listed(self, server: Server, catalog: Catalog, *, of_tenant: bool) -> None:
        if self.servers.get(server.declaration.identity) is server:  # not a workflow's own
            self.on_tools(server, catalog, of_tenant)

    def _every_server(self) -> list[Server]:
        return [*self.servers.values(), *chain(*self._private.values()), *self._roster.leaving]

    def _open_view(self, viewpoint: Viewpoint) -> None:
        """This costs the same however many there are, unless a file has changed meanwhile."""
        view = self.views[viewpoint] = View(viewpoint, self.plan(viewpoint))
        view.compose(self._added.values(), self._removed)
        for declaration in view.usable():
            server = self.servers.get(declaration.identity)
            if server is None:
                self.servers[declaration.identity] = self._create(declaration)
            elif server.declaration != declaration:
                self._reconcile()
                return
        view.bind(self.servers)

    def _reconcile(self, *, recheck: bool = False) -> Difference:
        """Make the servers that exist those that some viewpoint may use."""
        wanted: dict[Identity, Declaration] = {}
        for view in self.views.values():
            view.compose(() if view.viewpoint.handed else self._added.values(), self._removed)
            wanted |= {declaration.identity: declaration for declaration in view.usable()}
        difference, updated = Difference(), set()
        self._drop_unwanted(wanted, difference, undeclared=recheck)
        for identity, declaration in wanted.items():
            server = self.servers.get(identity)
            if server is None:
                self.servers[identity] = self._create(declaration)
                difference.added.append(declaration.name)
            elif (recheck or declaration != server.declaration) and server.update(declaration):
                difference.changed.append(server.name)
                updated.add(server)
                if not server.config.enabled:  # Enabling it again starts it.
                    self._note_stopped(identity, stopped=False)
        self._bind_views(updated)
        return difference

    def _drop_unwanted(
        self, wanted: dict[Identity, Declaration], difference: Difference, *, undeclared: bool
    ) -> None:
        """A server that has only moved to another file is kept, under its new identity."""
        newcomers = {
            (it.name, it.project): identity
            for identity, it in wanted.items()
            if identity not in self.servers
        }
        for identity in [it for it in self.servers if it not in wanted]:
            server = self.servers.pop(identity)
            moved_to = newcomers.pop((server.name, server.declaration.project), None)
            was_stopped = identity in self._stopped
            if undeclared:  # and not merely in a project that nobody has open
                self._note_stopped(identity, stopped=False)
            if moved_to is not None:
                self._note_stopped(moved_to, stopped=was_stopped)
                self.servers[moved_to] = server
                continue
            difference.removed.append(server.name)
            self._roster.begin_leaving(server)
            server.retire()
            see_off = partial(self._see_off, server)
            self._tasks.start_permanent("removal", see_off, server=server.label)

    def _bind_views(self, updated: set[Server]) -> None:
        """Clients are told once, however many of their servers have changed."""
        changed: dict[Viewpoint, set[str]] = {}
        for viewpoint, view in self.views.items():
            names = view.bind(self.servers)
            names.update(name for name, server in view.servers.items() if server in updated)
            changed[viewpoint] = names
        if any(changed.values()):
            self.on_list_change(ListChange(EVERY_CHANGE, lambda it: changed[it.context.viewpoint]))

    def _create(self, declaration: Declaration, *, private: bool = False) -> Server:
        server = Server(
            declaration,
            self._roster.free_label(declaration, private=private),
            self,
            tasks=self._tasks,
            events=self._events,
            clients=self._clients,
            new_resolver=self._new_resolver,
            new_instance=self._new_instance,
            predecessors=self._roster.predecessors(declaration),
            private=private,
            stopped=declaration.identity in self._stopped,
        )
        self._roster.enter(server)
        self.on_catalog(server, server.resolver.usual)
        server.launch_if_eager()
        return server

    async def _see_off(self, server: Server) -> None:
        await server.wait_settled()
        self._roster.strike(server)
