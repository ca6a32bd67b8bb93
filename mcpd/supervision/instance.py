"""An instance: the restart loop around one connection to a server.

Everyone wants something of an instance at once: callers that it starts, an operator that it
stops, a reload that it makes way. If each of them acted on the process, every pair would be a
race. So others only set the *goal* and post calls to the mailbox, neither of which waits. One
task, `_run`, compares the goal with what is true and acts. It alone changes the state, through
`_fire`, and `_interrupted` is its word to look at the goal again.

One turn of that loop is one life, `_live`: launch, serve until a `Failure` or an interruption,
clean up. The next life can't begin before the last has ended, so an instance never has two
processes. A failure is announced *before* the clean-up, which may take seconds, so that callers
learn of it at once.

The actor doesn't retry, and the mailbox doesn't judge. Whether to try again, and whether waiting
calls should sit through the pause or be refused, is decided here, in `_fail`.

A bug in the actor is one more `Failure`. A bug in the loop itself still passes through the
clean-up; then `_recover` answers the waiting calls, and the task supervisor runs the loop again.
"""

import math
import random
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Protocol
from weakref import WeakSet

import trio
from msgspec import Raw

from mcpd.config.settings import Limits
from mcpd.connection.calls import Call
from mcpd.connection.declared_client import DeclaredClient
from mcpd.connection.failures import (
    AuthRequired,
    Bug,
    ErrorTranslator,
    Failure,
    LaunchFailed,
    OverLimit,
)
from mcpd.connection.mailbox import Mailbox
from mcpd.connection.opener import TransportOpener
from mcpd.protocol.catalog import Catalog, Listing
from mcpd.protocol.errors import McpdError, Outcome, RpcError
from mcpd.protocol.steps import Steps
from mcpd.supervision.callers import NO_CONTEXT, CallerContext
from mcpd.supervision.capacity import EarlyStop, InstanceCapacity
from mcpd.supervision.connector import Connector
from mcpd.supervision.filtering import FilteredCatalog
from mcpd.supervision.launches import FirstLaunches
from mcpd.supervision.lifecycle import SERVING, Goal, State, Trigger, advance
from mcpd.supervision.outputs import RecentOutputs
from mcpd.supervision.policy import (
    LOGIN_PAUSE,
    LONGEST_WAIT,
    Verdict,
    judge,
    judge_credentials,
    may_be_credentials,
)
from mcpd.supervision.resolved import ResolvedServer, redacted
from mcpd.supervision.subscriptions import ServerSubscriptions
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import Event, EventStream
from mcpd.telemetry.speaker import Speaker


class InstanceObserver(Protocol):
    """Whom an instance reports to, and all that it knows of its server."""

    name: str
    label: str
    errors: ErrorTranslator
    outputs: RecentOutputs

    def speaker(self, instance: "Instance") -> Speaker: ...

    def state_changed(self) -> None: ...

    def failed(self, error: McpdError) -> None: ...

    def is_repeat(self, instance: "Instance") -> bool:
        """Note a failure of a tenant's credentials, and say whether they have failed before."""

    def catalog_changed(self, instance: "Instance", catalog: Catalog) -> None: ...

    def retiring(self, instance: "Instance") -> None: ...

    def retired(self, instance: "Instance") -> None: ...


class Instance:
    def __init__(
        self,
        resolved: ResolvedServer,
        owner: str | None,
        observer: InstanceObserver,
        *,
        tasks: TaskSupervisor,
        events: EventStream,
        capacity: InstanceCapacity,
        launches: FirstLaunches,
        transports: TransportOpener,
        limits: Limits,
        environment: Mapping[str, str],
    ) -> None:
        self.owner = owner
        """The client, project or session that has it to itself, if one does."""
        self.resolved = resolved
        self.context = NO_CONTEXT
        self.tried_for: WeakSet[CallerContext] = WeakSet()
        """The callers whose environments it has been given for a try."""
        self.state = State.IDLE
        self.goal = Goal.REST
        self.filtered: FilteredCatalog | None = None
        self.introduction: Catalog | None = None
        """What its process has said of itself. The lists are in `filtered`."""
        self.launched_at = -math.inf
        self.ready_at: float | None = None
        self.retry_at: float | None = None
        self.retired = trio.Event()
        self.failures = 0
        """In a row, as the restart policy counts them."""
        self.restarts = 0
        self.suspended = False
        """Whether its failures were put down to its tenant's credentials, and it isn't retried."""
        self.idle_timer: EarlyStop | None = None
        self.last_error: tuple[float, McpdError] | None = None

        self._observer = observer
        self._events = events
        self._capacity = capacity
        self._launches = launches
        self._environment = environment
        self._config = resolved.entry.config
        self._errors = observer.errors
        self.mailbox = Mailbox(self._config, self._errors)
        self.subscriptions = ServerSubscriptions(self.mailbox)
        self.declared = DeclaredClient(
            self._config, observer.name, passes_through=resolved.passes_through
        )
        self._connector = Connector(
            resolved,
            self.mailbox,
            self.declared,
            self,
            transports=transports,
            outputs=observer.outputs,
            errors=self._errors,
            limits=limits,
        )
        self.tasks = self._connector.tasks
        self._retry_on_demand_at = math.inf
        self._predecessors: set[trio.Event] = set()
        self._refusal: Callable[[Outcome], McpdError] | None = None
        self._draining = trio.CancelScope()
        self._interrupted = trio.Event()
        self._changed = trio.Event()
        self._interrupted.set()  # nothing is settled until the loop has seen the goal
        label = observer.label
        tasks.start_permanent("instance", self._run, server=label, on_bug=self._recover)
        tasks.start_permanent("deadlines", self._keep_deadlines, server=label)

    @property
    def catalog(self) -> Catalog | None:
        return None if self.filtered is None else self.filtered.catalog

    @property
    def stopping(self) -> bool:
        return self.state is State.STOPPING

    @property
    def connected(self) -> bool:
        has_failed = self.state in (State.BACKOFF, State.FAILED)
        return self._connector.transport is not None and not has_failed

    @property
    def transport(self) -> str | None:
        transport = self._connector.transport
        return None if transport is None else transport.name

    @property
    def pid(self) -> int | None:
        transport = self._connector.transport
        return None if transport is None else transport.pid

    @property
    def needed(self) -> bool:
        is_used = self.mailbox.in_use or self.subscriptions.has_subscribers
        return is_used or self.state is State.STARTING or (self.connected and self.tasks.any_alive)

    @property
    def ends(self) -> list[trio.Event]:
        """What a successor must wait for: it may end before the one that it waited for itself."""
        return [*self._predecessors, self.retired]

    def start_after(self, ends: Iterable[trio.Event]) -> None:
        self._predecessors = {end for end in (*self._predecessors, *ends) if not end.is_set()}

    def take_over(self, old: "Instance", *, overlap: bool, in_its_stead: bool = True) -> None:
        """Continue where `old` is about to leave off. Without `overlap`, start after its end.

        Unless this is counted `in_its_stead`, both are counted, and there may be no room.
        """
        self.declared.succeed(old.declared)
        if self._config.url and self._config.url == old._config.url:
            self.tasks.take_over(old.tasks)
        self.subscriptions, old.subscriptions = old.subscriptions, ServerSubscriptions(old.mailbox)
        self.subscriptions.move_to(self.mailbox)
        if not overlap:
            self.start_after(old.ends)
        if old.goal is Goal.RUN:
            if in_its_stead:
                self._capacity.dismiss(old)
            self.take_calls_of(old)

    def take_calls_of(self, other: "Instance") -> None:
        """Start if need be, and take its unsent calls. They are refused if that is pointless."""
        try:
            self.demand()
        except McpdError as refusal:
            for call in other.mailbox.take_waiting():
                call.settle(self._errors.stopped("unknown") if call.may_have_run else refusal)
        else:
            other.mailbox.hand_waiting_to(self.mailbox)

    def retune(self, resolved: ResolvedServer) -> None:
        """Keep the process, under settings that differ only in what mcpd alone acts on."""
        old, self.resolved = self.resolved, resolved
        resolved.upset_by_discovery = old.upset_by_discovery
        if old.catalog is not None:
            resolved.filtered = resolved.filter(old.catalog)
        if self.catalog is not None:
            is_own = self.catalog is not old.catalog
            self.filtered = resolved.filter(self.catalog) if is_own else resolved.filtered
        self._config = self.mailbox.config = resolved.entry.config
        self._connector.retune(resolved)
        self._wake_waiters()

    def submit(self, call: Call) -> None:
        """Take a call, starting the server if need be, or raise why that is pointless."""
        if (self.goal, self.state) != SERVING:
            self.demand()
        self.mailbox.post(call)

    def demand(self) -> None:
        """Start if it waits to be needed. Raise if the server won't be there soon."""
        if self.goal is Goal.REST or self._retry_on_demand_at <= trio.current_time():
            self.aim(Goal.RUN)
        elif self._refusal is not None:
            raise self._refusal("not_sent")

    def aim(self, goal: Goal, drain_timeout: float | None = None) -> None:
        """Set the goal, ending the current process or backoff. Aiming at RUN is a restart."""
        if goal is Goal.RUN and self.goal is not Goal.RETIRE:
            self._capacity.admit(self, self._observer.name)
        patience = self._config.drain_timeout if drain_timeout is None else drain_timeout
        self._draining.deadline = min(self._draining.deadline, trio.current_time() + patience)
        if self.goal is Goal.RETIRE:
            return
        self.goal = goal
        self.failures, self._retry_on_demand_at, self.suspended = 0, math.inf, False
        self.mailbox.last_used = trio.current_time()
        self._refuse(self._errors.stopped if goal in (Goal.HALT, Goal.RETIRE) else None)
        self._interrupted.set()

    def retire(self, drain_timeout: float | None = None) -> None:
        """End for good, after the calls that have been sent. Its owner's next call gets another."""
        if self.goal is not Goal.RETIRE:
            self._observer.retiring(self)
        self.aim(Goal.RETIRE, drain_timeout)

    async def wait_settled(self) -> None:
        """Wait until the goal has been reached, or an attempt at it has failed."""
        while not self.retired.is_set() and (
            self._interrupted.is_set() or self.state in (State.STARTING, State.STOPPING)
        ):
            await self._changed.wait()

    async def warm(self) -> None:
        """Start it, and wait until it is ready or an attempt has failed."""
        restarts = self.restarts
        self.demand()
        while self.goal is Goal.RUN and self.state is not State.READY and self.restarts == restarts:
            await self._changed.wait()

    async def wait_changed(self) -> None:
        await self._changed.wait()

    async def freshen(
        self, listing: Listing, *, doubted: bool = False, in_full: bool = False
    ) -> None:
        if self._connector.actor is not None and self.state is State.READY:
            capabilities = self._connector.actor.capabilities
            await capabilities.freshen(listing, doubted=doubted, in_full=in_full)

    def list_error(self, listing: Listing) -> RpcError | None:
        """Why the running process's latest attempt at a list failed."""
        actor = self._connector.actor
        return None if actor is None else actor.capabilities.errors.get(listing)

    # What the connector and the actor report.

    def speaker(self) -> Speaker:
        return self._observer.speaker(self)

    def disconnecting(self) -> None:
        self.introduction = None
        self.subscriptions.suspend()

    def introduced(self, catalog: Catalog) -> None:
        self.introduction = redacted(catalog, self.context.redactor(self._events))
        self._wake_waiters()

    def redact(self, payload: Raw) -> Steps[Raw]:
        return self.context.redactor(self._events).raw_in_steps(payload)

    def catalog_changed(self, catalog: Catalog) -> None:
        self._observer.catalog_changed(self, catalog)
        self.introduction = self.catalog

    def denied(self, error: McpdError) -> None:
        if self.state is State.READY:  # at the start, it may only mean that the era is wrong
            self.last_error = time.time(), error

    def resource_updated(self, params: Raw) -> None:
        client = None if self.subscriptions.relay_update(params) else self.declared.direct_client
        if client is not None and self.catalog is not None and not self.catalog.stateless:
            client.pass_on("notifications/resources/updated", params)

    def warn(self, message: str) -> None:
        self.emit(Event("log", "warning", None, message))

    def emit(self, event: Event) -> None:
        event.server, event.pid = self._observer.label, self.pid
        event.tenant = self.context.attribution
        self._events.emit(event)

    # The restart loop.

    async def _run(self) -> None:
        while self.goal is not Goal.RETIRE:
            self._interrupted = trio.Event()
            if self.goal is Goal.RUN:
                await self._live()
                if self.suspended:
                    self._capacity.dismiss(self)
                with trio.move_on_at(math.inf if self.retry_at is None else self.retry_at):
                    await self._interrupted.wait()
            else:
                self._capacity.dismiss(self)
                self._fire(Trigger.HALT if self.goal is Goal.HALT else Trigger.REST)
                await self._interrupted.wait()
            self.retry_at = None
        self._capacity.dismiss(self)
        self.retired.set()
        self._observer.retired(self)
        self._fire(Trigger.REST)

    def _recover(self) -> None:
        self.mailbox.refuse_waiting(partial(self._errors.dropped, Bug()))
        if self.state in (State.STARTING, State.READY):
            self._fire(Trigger.FAIL)

    async def _keep_deadlines(self) -> None:
        """Apart from the restart loop, so that calls still time out while that is down."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.mailbox.keep_deadlines)
            await self.retired.wait()
            nursery.cancel_scope.cancel()

    async def _live(self) -> None:
        """One process, from its launch until nothing is left of it."""
        self._refusal = None
        self._draining = trio.CancelScope()
        self.launched_at = trio.current_time()
        self._fire(Trigger.LAUNCH)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._wind_down_when_told, nursery.cancel_scope)
                failure = await self._serve()
                if self.state is not State.STOPPING:
                    self._fail(failure)
                nursery.cancel_scope.cancel()
        finally:
            await self._clean_up()

    async def _serve(self) -> Failure:
        for retired in self._predecessors:
            await retired.wait()  # it may hold a port or a lock
        environment, tenant = self.context.environment, self.context.tenant
        if environment is None:
            environment = self._environment
        home_owner = tenant.owner if tenant and self._config.sharing == "session" else None
        try:
            async with self._launches.turn(self._config, self.context) as succeeded:
                on_ready = partial(self._become_ready, succeeded)
                await self._connector.run(environment, home_owner, on_ready)
        except Failure as failure:
            return failure
        except Exception:
            self._events.report_bug("actor", self._observer.label)
        return Bug()

    def _become_ready(self, launch_succeeded: Callable[[], None]) -> None:
        launch_succeeded()
        assert self.catalog is not None
        assert self._connector.actor is not None
        self.subscriptions.restore(self.catalog, self._connector.actor.capabilities.listening)
        if self.state is not State.STARTING:
            return
        self.ready_at = self.mailbox.last_used = trio.current_time()
        took = round((self.ready_at - self.launched_at) * 1000, 1)
        process = f" (pid {self.pid})" if self.pid else ""
        message = f"Ready in {took:.0f} ms{process}."
        self.emit(Event("mcp_server_start", "info", None, message, duration_ms=took))
        self._fire(Trigger.ANSWER)

    def _fail(self, failure: Failure) -> None:
        now = trio.current_time()
        uptime = -math.inf if self.ready_at is None else now - self.ready_at
        verdict = judge(self._config.restart, self.failures, uptime, random.random())
        if isinstance(failure, AuthRequired):
            verdict = Verdict(verdict.failures, math.inf, gave_up=True)
        is_tenants = bool(self._config.credentials) and may_be_credentials(failure)
        if is_tenants:
            served = self.ready_at is not None and self.mailbox.last_used > self.ready_at
            verdict = judge_credentials(verdict, served=served)
        self.failures, retry_at = verdict.failures, now + verdict.delay
        if retry_at < math.inf:
            self.retry_at = retry_at
        elif not self._interrupted.is_set():
            # It may have been an outage after all, so a call may try again much later.
            self.suspended = verdict.suspended
            pause = self._config.restart.retry_failed if self.suspended else LOGIN_PAUSE
            self._retry_on_demand_at = now + pause
        self._report_crash(failure, verdict, is_tenants=is_tenants)
        self._fire(Trigger.GIVE_UP if verdict.gave_up else Trigger.FAIL)

        hopeless = verdict.gave_up or verdict.delay > LONGEST_WAIT
        if self.suspended:
            self._refuse(partial(self._errors.suspended, failure))
        elif (hopeless or isinstance(failure, LaunchFailed)) and not self._interrupted.is_set():
            unavailable = partial(self._errors.unavailable, failure)
            self._refuse(lambda outcome: unavailable(retry_at - trio.current_time(), outcome))

    def _report_crash(self, failure: Failure, verdict: Verdict, *, is_tenants: bool) -> None:
        failure.what = self._events.redactor.text(failure.what)
        error = self._errors.describe(failure)
        self._observer.failed(error)
        self.restarts, self.last_error = self.restarts + 1, (time.time(), error)
        crash = Event("mcp_server_crash", "error", None, f"{error.message} {verdict.plan}")
        never_ran = self.ready_at is None and not isinstance(failure, OverLimit)
        crash.reason = "start_failed" if never_ran else failure.reason
        crash.exit_status = failure.exit_status
        if is_tenants and self._observer.is_repeat(self):
            crash.level, crash.repeat = "warning", True
        self.emit(crash)

    async def _wind_down_when_told(self, life: trio.CancelScope) -> None:
        await self._interrupted.wait()
        if not life.cancel_called:
            self._fire(Trigger.WIND_DOWN)
            with self._draining:
                await self.mailbox.drain()
            life.cancel()

    async def _clean_up(self) -> None:
        self.ready_at = None
        if self._refusal is not None:
            self.mailbox.refuse_waiting(self._refusal)  # those that the actor has handed back
        await self._connector.disconnect(graceful=self.state is State.STOPPING)

    def _refuse(self, refusal: Callable[[Outcome], McpdError] | None) -> None:
        self._refusal = refusal
        if refusal is not None:
            self.mailbox.refuse_waiting(refusal)

    def _fire(self, trigger: Trigger) -> None:
        """The only place where the state changes."""
        self.state = advance(self.state, trigger)
        self._wake_waiters()
        self._observer.state_changed()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
