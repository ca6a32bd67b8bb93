"""The actor: the tasks that own one connection to a server.

It has no retry logic. When anything goes wrong it answers its pending calls and raises a
`Failure`, and its supervisor decides what happens next.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import trio
from msgspec import Raw

from mcpd.config.settings import Limits
from mcpd.connection.addressing import Addressing
from mcpd.connection.backlog import Backlog
from mcpd.connection.calls import Call
from mcpd.connection.capabilities import Capabilities
from mcpd.connection.declared_client import DeclaredClient
from mcpd.connection.failures import ErrorTranslator, Failure, Hung, Redial
from mcpd.connection.health import HealthCheck
from mcpd.connection.inbound import Inbound
from mcpd.connection.mailbox import Mailbox
from mcpd.connection.negotiation import Negotiation
from mcpd.connection.questions import Questions
from mcpd.connection.requests import FIRST_ID, RequestManager
from mcpd.connection.server_tasks import ServerTasks
from mcpd.connection.transports.base import Incoming, Outgoing, Transport
from mcpd.connection.transports.stdio import StdioTransport
from mcpd.connection.writer import Writer
from mcpd.protocol.catalog import Catalog
from mcpd.protocol.errors import McpdError
from mcpd.protocol.revisions import Era
from mcpd.protocol.steps import Steps
from mcpd.telemetry.output import OutputLog

MOST_WARNINGS = 32


class ActorObserver(Protocol):
    """What an actor tells its supervisor."""

    def introduced(self, catalog: Catalog) -> None:
        """The server has said what it is. Its lists are still to come."""

    def redact(self, payload: Raw) -> Steps[Raw]: ...

    def catalog_changed(self, catalog: Catalog) -> None: ...

    def denied(self, error: McpdError) -> None:
        """A remote server has refused the credentials, on a connection that carries on."""

    def resource_updated(self, params: Raw) -> None: ...

    def warn(self, message: str) -> None: ...


class Actor:
    def __init__(
        self,
        transport: Transport,
        mailbox: Mailbox,
        observer: ActorObserver,
        *,
        limits: Limits,
        errors: ErrorTranslator,
        output: OutputLog,
        declared: DeclaredClient,
        tasks: ServerTasks,
    ) -> None:
        self._transport = transport
        self._mailbox = mailbox
        self._observer = observer
        self._declared = declared
        self._errors = errors
        self._output = output
        self._warnings: set[str] = set()
        self._requests = RequestManager(mailbox, declared)
        addressing = Addressing(self._requests, tasks, declared)
        self._questions = Questions(mailbox, self._requests, addressing, declared, self._warn_once)
        self._health = HealthCheck(mailbox, self._requests.patience)
        self.capabilities = Capabilities(
            mailbox,
            most_bytes=limits.message_size,
            over_http=lambda: transport.has_headers,
            hears_since=lambda: transport.hears_since,
            publish=observer.catalog_changed,
            warn=self._warn_once,
            redact=observer.redact,
        )
        self._inbound = Inbound(
            requests=self._requests,
            capabilities=self.capabilities,
            questions=self._questions,
            addressing=addressing,
            tasks=tasks,
            declared=declared,
            errors=errors,
            output=output,
            limits=limits,
            denied=observer.denied,
            resource_updated=observer.resource_updated,
            warn=self._warn_once,
        )
        self._backlog: Backlog[Incoming] = Backlog(self._inbound.accept)
        self.negotiation = Negotiation(
            mailbox, transport, declared.hello(), mailbox.config.start_timeout + 1
        )
        if transport.has_headers:
            self._requests.mirror = self.capabilities.mirror
            self._requests.remirror = self.capabilities.remirror

    def retune(self) -> None:
        """The mailbox has new settings."""
        self._health.retune()

    async def run(
        self, eras: tuple[Era, ...], known: Catalog | None, on_ready: Callable[[], None]
    ) -> None:
        """Serve the mailbox until cancelled, or until a `Failure`."""
        failure: BaseException | None = None
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read)
                nursery.start_soon(Writer(self._mailbox, self._transport, self._prepare).run)
                await self._start(nursery, eras, known)
                on_ready()
                await self._questions.wait_for_roots()
                self._mailbox.deliver()
                await self._health.run(lambda: self.capabilities.probe)
        except BaseExceptionGroup as group:
            failures, others = group.split(Failure)
            if failures is None or (others and others.subgroup(Exception)):
                raise
            failure = failures
            while isinstance(failure, BaseExceptionGroup):
                failure = failure.exceptions[0]
            assert isinstance(failure, Failure)
            failure.stderr = self._output.tail()
            raise failure from None
        finally:
            self._answer_pending(failure if isinstance(failure, Failure) else None)

    async def _start(
        self, nursery: trio.Nursery, eras: tuple[Era, ...], known: Catalog | None
    ) -> None:
        timeout = self._mailbox.config.start_timeout
        with trio.move_on_after(timeout):
            catalog = await self.negotiation.exchange(eras)
            self._requests.stateless = catalog.stateless
            if catalog.supports("tools"):  # otherwise it may yet turn out to have some
                self._observer.introduced(catalog)
            return await self.capabilities.fetch(nursery, catalog, known)
        raise Hung(
            f"wasn't ready within {timeout:g} s",
            "Check that it speaks MCP. If it is only slow, raise `start_timeout`.",
        )

    def _answer_pending(self, failure: Failure | None) -> None:
        error = self._errors.lost(failure) if failure else self._errors.stopped("unknown")
        repeat = failure is not None and self._mailbox.config.retry_safe_calls
        again = self._errors.dropped(failure, "not_sent") if isinstance(failure, Redial) else None
        unread = self._transport.recall()
        if FIRST_ID in unread:
            self.negotiation.probing = False  # what it never read can't have upset it
        self._questions.close()
        self._requests.close(unread, error, repeat=repeat, if_redialled=again)

    def _prepare(self, mail: list[Call | bytes]) -> list[Outgoing]:
        self._questions.sweep()
        outgoing = self._requests.prepare(mail)
        if self._output.tap.readers:
            for message in outgoing:
                self._output.tap.show(self._output.speaker, "sent", message.data)
        return outgoing

    async def _read(self) -> NoReturn:
        if isinstance(self._transport, StdioTransport):
            self._transport.shortcut = self._take
        while True:
            if self._take(await self._transport.receive()):
                with trio.CancelScope(shield=True):  # what has been received is handed on whole
                    await self._backlog.finish()
                self._take(())

    def _take(self, arrived: Sequence[Incoming]) -> bool:
        """Return whether some of it has to wait."""
        is_behind = self._backlog.add(arrived)
        if self._inbound.saw_life:
            self._inbound.saw_life = False
            self._health.heard()
        return is_behind

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < MOST_WARNINGS:
            self._warnings.add(message)
            self._observer.warn(message)
