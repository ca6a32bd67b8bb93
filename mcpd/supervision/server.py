"""A server: a declared name, and the instances that run under it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol, cast

import trio

from mcpd.config.declarations import Declaration
from mcpd.connection.calls import Call, ClientTraits
from mcpd.connection.failures import ErrorTranslator
from mcpd.protocol.catalog import EVERY_CHANGE, Catalog, Listing, changes
from mcpd.protocol.errors import Kind, McpdError
from mcpd.supervision.callers import Caller, CallerContext
from mcpd.supervision.clients import ConnectedClients
from mcpd.supervision.filtering import FilteredCatalog
from mcpd.supervision.idling import IdleTimer
from mcpd.supervision.instance import Instance, InstanceObserver
from mcpd.supervision.lifecycle import SERVING, Goal, State
from mcpd.supervision.outputs import RecentOutputs
from mcpd.supervision.passthrough import root_of
from mcpd.supervision.policy import FailedCredentials
from mcpd.supervision.resolved import ResolvedServer, redacted
from mcpd.supervision.resolver import Resolver
from mcpd.supervision.retuning import can_retune
from mcpd.supervision.source_watching import restart_on_change
from mcpd.supervision.surroundings import try_surroundings_of
from mcpd.supervision.tenants import Tenant, check_complete
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import Event, EventStream
from mcpd.telemetry.output import OutputLog
from mcpd.telemetry.speaker import Speaker
from mcpd.telemetry.traffic import Traffic


class ServerObserver(Protocol):
    starts_eagerly: bool
    on_output: Callable[[OutputLog], None]

    def lists_changed(
        self, server: "Server", notifications: set[str], concerns: Callable[[Caller], bool]
    ) -> None:
        """`concerns` picks among the callers that see the server."""

    def catalog_known(self, server: "Server", resolved: ResolvedServer) -> None: ...

    def catalog_listed(self, server: "Server", catalog: Catalog, *, of_tenant: bool) -> None:
        """A process has listed it just now, whether or not it differs from the stored one."""


class Server:
    """It picks or makes the instance for each caller, and applies commands to them all."""

    def __init__(
        self,
        declaration: Declaration,
        label: str,
        observer: ServerObserver,
        *,
        tasks: TaskSupervisor,
        events: EventStream,
        clients: ConnectedClients,
        new_resolver: Callable[[Declaration, str], Resolver],
        new_instance: Callable[[ResolvedServer, str | None, InstanceObserver], Instance],
        predecessors: list[trio.Event],
        private: bool = False,
        stopped: bool = False,
    ) -> None:
        self.name = declaration.name
        self.label = label
        """Its name in events and metrics, which no other server has."""
        self.has_label = True
        """False once it has been removed, and its label is gone or another's."""
        self.errors = ErrorTranslator(self.name, private=private)
        self.outputs = RecentOutputs(events.redactor, observer.on_output)
        self.restarts = 0
        self.traffic = Traffic()
        self.last_error: tuple[float, McpdError] | None = None
        self.instances: list[Instance] = []
        """Those that are retiring too. It is replaced, never changed, as a scrape reads it."""
        self._current: dict[tuple[ResolvedServer, str | None], Instance] = {}
        """The one that each owner gets."""
        self._predecessors = predecessors
        """The ends of processes that ran under an earlier declaration."""
        self._stopping: dict[tuple[ResolvedServer, str | None], Instance] = {}
        """An owner's last instance, which its next must not start beside."""
        self._failed_credentials = FailedCredentials()
        self._observer = observer
        self._tasks = tasks
        self._events = events
        self._clients = clients
        self._new_resolver = new_resolver
        self._new_instance = new_instance
        self._halted = stopped or not declaration.config.enabled
        self._declare(declaration)
        self.state = self.healthiest(self.instances)

    @property
    def offered(self) -> bool:
        """Whether clients see it. A stopped server keeps its lists; a disabled one has none."""
        return self.config.enabled or not self._halted

    @property
    def halted(self) -> bool:
        return self._halted

    # Which instance a caller gets.

    def resolutions(self) -> list[tuple[CallerContext, ResolvedServer]]:
        """Those that may still be used, each with a context that has it."""
        running = [(instance.context, instance.resolved) for instance in self._current.values()]
        # A session that has ended has lost its credentials, which would look like a change.
        return [
            (context, resolved)
            for context, resolved in (*self.resolver.known(), *running)
            if context.tenant is None or context.tenant.ended is None
        ]

    def existing_instance(self, caller: Caller) -> Instance | None:
        return self._existing(caller.context, caller.client)

    def instance(self, caller: Caller) -> Instance:
        return self.instance_in(caller.context, caller)

    def instance_in(self, context: CallerContext, caller: Caller | None = None) -> Instance:
        """There needn't be a `caller` yet, unless each client has its own instance."""
        if self._halted:
            raise self.errors.stopped("not_sent")
        # A task that was already awake when its session or its client left runs on to its next
        # wait, and must not leave an instance behind that nobody will end.
        if context.tenant is not None and context.tenant.ended is not None:
            raise context.tenant.ended.with_traceback(None)
        if self.config.credentials:
            check_complete(self.name, self.config, self.resolver.credentials(context))
        client = caller.client if caller and self.config.sharing == "client" else None
        if client is not None and client not in self._clients:
            raise McpdError(Kind.SERVER_UNAVAILABLE, "The client has left.", hint="Reconnect.")
        instance = self._existing(context, client)
        if instance is None:
            instance = self._create(context, self._owner(context, client))
        if client is not None:
            instance.declared.owner = caller
        if (instance.goal, instance.state) == SERVING:
            return instance
        if instance.goal is Goal.REST and not instance.connected:
            instance.context = self._context_of(context, instance.owner)
            traits = ClientTraits() if caller is None else caller.traits
            instance.declared.started_by(traits, root_of(self.declaration, context, traits))
        if instance.state is not State.READY:
            try_surroundings_of(context, instance, self.resolver)
        return instance

    def instances_of(self, context: CallerContext) -> list[Instance]:
        """A session's own, but for those that are retiring."""
        if self.config.sharing == "client":
            return [it for it in self._current.values() if it.context.tenant is context.tenant]
        resolved = self.resolver.already_resolved(context)
        own = resolved and self._current.get((resolved, self._owner(context, None)))
        return [own] if own else []

    def introduction_for(self, caller: Caller) -> Catalog | None:
        """What it says of itself, which a process that is starting has said before its lists."""
        instance = self.existing_instance(caller)
        if instance is not None and instance.introduction is not None:
            return instance.introduction
        filtered = self.resolver.resolved(caller.context).filtered or self.common_catalog(caller)
        return None if filtered is None else filtered.catalog

    def catalog_for(self, caller: Caller) -> FilteredCatalog | None:
        """What it offers to `caller`, if it has ever been seen running."""
        instance = self._existing(caller.context, caller.client)
        if instance is not None and instance.filtered is not None:
            return instance.filtered
        return self.resolver.resolved(caller.context).filtered

    def common_catalog(
        self, caller: Caller, listing: Listing | None = None
    ) -> FilteredCatalog | None:
        """What a tenant may be shown until a process of its own has said what it offers."""
        if caller.context.tenant is None or self.catalog_for(caller) is not None:
            return None
        marks = self.resolver.resolved(caller.context).tenant_marks
        return self.resolver.common.shown_to(marks, listing)

    def healthiest(self, instances: list[Instance]) -> State:
        states = {instance.state for instance in instances} - {State.IDLE, State.STOPPED}
        resting = State.STOPPED if self._halted else State.IDLE
        return next((state for state in State if state in states), resting)

    # What people and reloads ask of it.

    def launch_if_eager(self) -> None:
        eager = self.config.start == "eager" and self._observer.starts_eagerly
        if not eager or self._halted or self.config.sharing != "shared":
            return
        instance = self._current.get((self.resolver.usual, None))
        if instance is None:
            instance = self._create(self.resolver.home, None)
        try:
            instance.demand()
        except McpdError as error:
            self.last_error = time.time(), error
            self._events.warn(error.message, self.label)

    async def start(self, *, again: bool = False) -> None:
        """Start what isn't running; with `again`, replace what is. Raise if that fails."""
        self._set_halted(False)
        if self.config.sharing == "shared" and not self._current:
            self._create(self.resolver.home, None)
        for instance in list(self._current.values()):
            running = instance.goal is Goal.RUN and instance.state in (State.STARTING, State.READY)
            if again or not running:
                instance.aim(Goal.RUN)
        restarts = self.restarts
        await self.wait_settled()
        if self.restarts > restarts and self.last_error and self.state is not State.READY:
            error = self.last_error[1]
            raise McpdError(
                Kind.SERVER_UNAVAILABLE,
                error.message,
                hint=error.hint,
                server=self.name,
                evidence=error.evidence,
            )

    async def stop(self) -> None:
        self._set_halted(True)
        for instance in list(self._current.values()):
            instance.aim(Goal.HALT)
        await self.wait_settled()

    def update(self, declaration: Declaration) -> bool:
        """Follow the declaration if it, or a file it reads, has changed. Say if so.

        Telling the clients is left to the caller, which may have more to tell them.
        """
        if declaration == self.declaration and self._is_current():
            return False
        before = self.config
        self._declare(declaration)
        if before.enabled != self.config.enabled:
            self._halted = not self.config.enabled
        strays: list[Call] = []
        replaced = [it for it in list(self._current.values()) if not self._keep(it)]
        for instance in replaced:
            supplied = self.resolver.credentials(instance.context)
            can_run = not self._halted and len(supplied) == len(self.config.credentials)
            if can_run and before.sharing == self.config.sharing:
                self._hand_over(instance, instance.context, overlap=False)
            else:
                strays += instance.mailbox.take_waiting()
                self._predecessors += instance.ends
            instance.retire()
        self.last_error = None
        self.launch_if_eager()
        for call in strays:
            self._reroute(call)
        for instance in replaced:
            self._resubscribe(instance)
        self.state_changed()
        self._observer.catalog_known(self, self.resolver.usual)
        return True

    def rotate(self, context: CallerContext) -> None:
        """A tenant's credentials have changed. Its old process only finishes what it has begun."""
        old = self.resolver.forget(context)
        if old is None:
            return
        new = self.resolver.resolved(context)
        own = [it for it in self._current.values() if it.resolved is old]
        if new is old:  # the same again, which may have been made valid meanwhile
            for instance in own:
                if instance.suspended:
                    instance.retire()
                    self._resubscribe(instance)
            return
        new.filtered = new.filtered or old.filtered
        for instance in own:
            self._hand_over(instance, context, overlap=True)
            instance.retire(self.config.max_request_time)
            self._resubscribe(instance)

    def withdraw(self, context: CallerContext) -> None:
        """A tenant may no longer use it: end its subscriptions, and the processes that it owns."""
        assert context.tenant is not None
        for instance in self.instances:
            for uri, holder in instance.subscriptions.entries():
                if holder.caller.context is context:
                    holder.remove(uri)
        self.evict(context.tenant)
        self.resolver.forget(context)

    def evict(self, tenant: Tenant) -> list[Instance]:
        """End a tenant's instances at once, and return them."""
        own = [instance for instance in self.instances if instance.context.tenant is tenant]
        for instance in own:
            instance.retire(0)
        return own

    def retire(self, drain_timeout: float | None = None) -> None:
        self._halted = True
        for instance in self.instances:
            instance.retire(drain_timeout)

    async def wait_settled(self) -> None:
        for instance in self.instances:
            await instance.wait_settled()
        self.state_changed()

    # What instances report.

    def speaker(self, instance: Instance) -> Speaker:
        context, client = instance.context, None
        if instance.owner is not None and self.config.sharing == "client":
            holder, _, name = instance.owner.partition("/")
            client = name or holder
        session = None if context.attribution is None else context.attribution.session
        labels = self.declaration.project, context.viewpoint.project, client, session
        return Speaker(self.name, *(it and self._events.clean_name(it) for it in labels))

    def state_changed(self) -> None:
        # One tenant's bad credentials don't make the server a failed one.
        state = self.healthiest([it for it in self.instances if not it.suspended])
        if state is not self.state:
            self.state = state
            if self.has_label:
                self._events.emit(Event("mcp_server_state", "debug", self.label, state=state))

    def failed(self, error: McpdError) -> None:
        self.restarts += 1
        self.last_error = time.time(), error

    def is_repeat(self, instance: Instance) -> bool:
        return self._failed_credentials.note(instance.resolved.tenant_marks, trio.current_time())

    def catalog_changed(self, instance: Instance, catalog: Catalog) -> None:
        """Take what a process says that it offers, and tell the clients whom that concerns."""
        catalog = redacted(catalog, instance.context.redactor(self._events))
        self._observer.catalog_listed(self, catalog, of_tenant=instance.context.tenant is not None)
        resolved, before = instance.resolved, instance.catalog
        if instance.owner is not None and before is not None:
            # Later changes in an owned process may be its owner's doing, so they aren't shared.
            instance.filtered = resolved.filter(catalog)
            self._observer.lists_changed(
                self, changes(before, catalog), lambda it: self.existing_instance(it) is instance
            )
            return
        stored = shown = resolved.catalog
        if stored is None and resolved.tenant_marks and self.config.share_lists:
            common = self.resolver.common.shown_to(resolved.tenant_marks, None)
            shown = None if common is None else common.catalog
            self.resolver.common.compare(catalog, resolved.tenant_marks)
        if catalog != stored:
            resolved.remember(catalog)
            self._observer.catalog_known(self, resolved)
            sees_it = partial(self._goes_by, resolved, instance)
            self._observer.lists_changed(self, changes(shown, catalog), sees_it)
        instance.filtered = resolved.filtered

    def retiring(self, instance: Instance) -> None:
        key = instance.resolved, instance.owner
        del self._current[key]
        if not instance.mailbox.has_sent_calls:  # which could keep it for an hour
            self._stopping[key] = instance

    def retired(self, instance: Instance) -> None:
        self.instances = [it for it in self.instances if it is not instance]
        self._clients.disown(instance)
        if self._stopping.get((instance.resolved, instance.owner)) is instance:
            del self._stopping[instance.resolved, instance.owner]

    def _goes_by(self, resolved: ResolvedServer, instance: Instance, caller: Caller) -> bool:
        """Whether a caller's lists are what `instance` tells `resolved`, and no other process's."""
        own = self.existing_instance(caller)
        has_others = own is not None and own is not instance and own.filtered is not None
        return not has_others and self.resolver.resolved(caller.context) is resolved

    def _is_current(self) -> bool:
        return all(self.resolver.is_current(*pair) for pair in self.resolutions())

    def _keep(self, instance: Instance) -> bool:
        """Keep a process that the change doesn't concern. One that is down gets a fresh try."""
        old, context = instance.resolved, instance.context
        if not self._halted and self.resolver.carries_over(context, old):
            return True
        is_up = instance.goal is Goal.RUN and instance.state is State.READY
        has_credentials = len(self.resolver.credentials(context)) == len(self.config.credentials)
        if self._halted or not (is_up and has_credentials):
            return False
        new = self.resolver.resolved(context)
        if (new, instance.owner) in self._current or new.passes_through != old.passes_through:
            return False
        if not can_retune(old.entry, new.entry):
            return False
        self._current[new, instance.owner] = self._current.pop((old, instance.owner))
        instance.retune(new)
        self._start_timers(instance)
        if instance.catalog is not None:
            of_tenant = context.tenant is not None
            self._observer.catalog_listed(self, instance.catalog, of_tenant=of_tenant)
        return True

    def _hand_over(self, instance: Instance, context: CallerContext, *, overlap: bool) -> None:
        """Give an instance's unsent calls and subscriptions to the one that `context` now gets."""
        other = self._current.get((self.resolver.resolved(context), instance.owner))
        if other is None:
            # One old process may drain uncounted, so that a rotation works at the limit too.
            # If more could, a tenant would gain a process with each rotation.
            is_another = overlap and any(
                it.owner == instance.owner and it.goal is Goal.RETIRE for it in self.instances
            )
            successor = self._create(context, instance.owner)
            successor.take_over(instance, overlap=overlap, in_its_stead=not is_another)
        elif instance.mailbox.in_use:
            other.take_calls_of(instance)

    def _reroute(self, call: Call) -> None:
        """Treat a waiting call as if its caller had only just made it."""
        try:
            self.instance(cast(Caller, call.audience)).submit(call)
        except McpdError as refusal:
            call.settle(self.errors.stopped("unknown") if call.may_have_run else refusal)

    def _resubscribe(self, old: Instance) -> None:
        """Move the subscriptions that no successor has taken whole to their clients' instances."""
        for uri, subscriber in old.subscriptions.entries():
            with suppress(McpdError):  # as a new subscription would be refused
                instance = self.instance(subscriber.caller)
                is_news = uri not in instance.subscriptions
                subscriber.add(uri, instance.subscriptions)
                if is_news:
                    instance.subscriptions.renew(uri)
                instance.demand()

    def _declare(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self.config = declaration.config
        self.resolver = self._new_resolver(declaration, self.label)
        is_one_for_all = self.resolver.uniform and self.config.sharing == "shared"
        self._only_key = (self.resolver.usual, None) if is_one_for_all else None

    def _existing(self, context: CallerContext, client: str | None) -> Instance | None:
        key = self._only_key or (self.resolver.resolved(context), self._owner(context, client))
        return self._current.get(key)

    def _owner(self, context: CallerContext, client: str | None) -> str | None:
        if self.config.sharing == "shared":
            return None
        if self.config.sharing == "client":
            return client
        if context.tenant is not None:
            return context.tenant.owner
        project = context.viewpoint.project if self.config.sharing == "project" else None
        return f"project {project}"

    def _set_halted(self, halted: bool) -> None:
        was_offered, self._halted = self.offered, halted
        if self.offered != was_offered:
            self._announce()

    def _announce(self) -> None:
        self._observer.lists_changed(self, EVERY_CHANGE, lambda caller: True)

    def _create(self, context: CallerContext, owner: str | None) -> Instance:
        resolved = self.resolver.resolved(context)
        instance = self._current[resolved, owner] = self._new_instance(resolved, owner, self)
        instance.context = self._context_of(context, owner)
        self._predecessors = [end for end in self._predecessors if not end.is_set()]
        instance.start_after(self._predecessors)
        if (resolved, owner) in self._stopping:
            instance.start_after(self._stopping[resolved, owner].ends)
        self.instances = [*self.instances, instance]
        if owner is not None and self.config.sharing == "client":
            self._clients.own(owner, instance)
        self._start_timers(instance)
        return instance

    def _start_timers(self, instance: Instance) -> None:
        """Those of its earlier settings end by themselves."""
        if self.config.watch:
            watch = partial(restart_on_change, instance)
            self._tasks.start_permanent("source_watcher", watch, server=self.label)
        instance.idle_timer = None
        common = instance.owner is None and instance.resolved is self.resolver.usual
        if not (common and self.config.start == "eager"):
            timeout = self.config.idle_timeout
            timer = IdleTimer(instance, timeout, self._clients, for_good=not common)
            instance.idle_timer = timer
            self._tasks.start_permanent("idle_timer", timer.run, server=self.label)

    def _context_of(self, context: CallerContext, owner: str | None) -> CallerContext:
        """An instance inherits from whoever starts it, but a shared one never from a tenant."""
        if owner is None and (self.resolver.uniform or context.tenant is not None):
            return self.resolver.home
        return context
