"""Making sense of what a server sends, however sloppy, and handing it to the part concerned."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec import UNSET, Raw

from mcpd.config.settings import Limits
from mcpd.connection.addressing import COMPLETE, Addressing
from mcpd.connection.backlog import SlowWork
from mcpd.connection.capabilities import Capabilities
from mcpd.connection.declared_client import DeclaredClient
from mcpd.connection.failures import AuthRequired, ErrorTranslator
from mcpd.connection.pacing import Pacer
from mcpd.connection.questions import Questions
from mcpd.connection.requests import RequestManager, lenient_id
from mcpd.connection.server_tasks import ServerTasks
from mcpd.connection.transports.base import Dropped, Incoming, Related
from mcpd.protocol import decoding, messages, scanning
from mcpd.protocol.catalog import EVERY_CHANGE
from mcpd.protocol.errors import McpdError, RpcError
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import Cancellation, Message
from mcpd.protocol.server_tasks import STATUS_NOTICE
from mcpd.protocol.steps import Steps, finish
from mcpd.telemetry.output import OutputLog


@dataclass(kw_only=True, slots=True)
class Inbound:
    """`related` is always the request on whose stream a frame came, or 0."""

    requests: RequestManager
    capabilities: Capabilities
    questions: Questions
    addressing: Addressing
    tasks: ServerTasks
    declared: DeclaredClient
    errors: ErrorTranslator
    output: OutputLog
    limits: Limits
    denied: Callable[[McpdError], None]
    resource_updated: Callable[[Raw], None]
    warn: Callable[[str], None]
    saw_life: bool = False
    """Set by whatever proves that the server isn't hung, for the actor to clear."""
    pacer: Pacer = field(default_factory=Pacer)

    def accept(self, item: Incoming, related: int = 0) -> SlowWork | None:
        if not isinstance(item, bytes):
            return self._accept_other(item)
        if self.output.tap.readers:
            self.output.tap.show(self.output.speaker, "received", item)
        if len(item) > decoding.SMALL:
            return partial(self.pacer.run, self._take_in_steps(item, related))
        try:
            message = decoding.decode(item, self.limits.nesting)
        except decoding.Undecodable as problem:
            finish(self._recover(problem, item, related, repaired=False))
        else:
            self._route(message, item, related)
        return None

    def _accept_other(self, item: Related | Dropped | Oversized) -> SlowWork | None:
        match item:
            case Related():
                return self.accept(item.frame, item.request)
            case Dropped():
                error = self.errors.dropped(item.failure, item.outcome)
                if item.failure.proves_life:
                    self.saw_life = True
                if isinstance(item.failure, AuthRequired):
                    self.denied(error)
                self.requests.resolve(item.request, error)
            case Oversized():
                if self.output.tap.readers:
                    self.output.tap.show(self.output.speaker, "received", item)
                setting = "message_size" if item.size > self.limits.message_size else "buffered"
                error = self.errors.reply_too_large(f"is too large ({item.size:,} bytes)", setting)
                self._reject(item.head, item.tail, error)
        return None

    def _take_in_steps(self, frame: bytes, related: int, *, repaired: bool = False) -> Steps[None]:
        limits = self.limits
        try:
            message = yield from decoding.decode_in_steps(
                frame, limits.nesting, limits.message_values
            )
        except decoding.Undecodable as problem:
            yield
            yield from self._recover(problem, frame, related, repaired=repaired)
        else:
            self._route(message, frame, related)

    def _recover(
        self, problem: decoding.Undecodable, frame: bytes, related: int, *, repaired: bool
    ) -> Steps[None]:
        if isinstance(problem, decoding.Batch):
            items = decoding.split_batch(frame)
            if not items:
                self._skip(frame)
            for item in items:
                yield from self._take_in_steps(item, related)
        elif isinstance(problem, decoding.TooComplex):
            self._reject(frame, frame, self.errors.reply_too_large(str(problem), problem.setting))
        else:
            mended = frame
            if not repaired and b"{" in frame:
                mended = yield from scanning.repair(frame)
            if mended != frame:
                self.warn("Repaired a message with broken Unicode, NaN or Infinity in it.")
                yield from self._take_in_steps(mended, related, repaired=True)
            else:
                self._reject(frame, frame, self.errors.bad_reply(f"is invalid ({problem})"))

    def _route(self, message: Message, frame: bytes, related: int) -> None:
        if message.method is not None:
            return self._handle(message.method, message, related)
        if not (message.result or message.error or (message.jsonrpc and message.id is not UNSET)):
            return self._skip(frame)
        answer = messages.as_reply(message) or self.errors.bad_reply(
            "has neither a result nor a well-formed error, or has both"
        )
        if message.error and isinstance(answer, messages.Reply) and answer.error:
            self.addressing.note_refusal(answer, related or lenient_id(message.id))
        if self.requests.resolve(message.id, answer) or self.requests.resolve(related, answer):
            self.saw_life = True
        else:
            self._skip(frame)
            if message.jsonrpc:
                error = self.errors.bad_reply("carries the id of no request")
                self.requests.stray(error, anonymous=message.id in (None, UNSET))

    def _handle(self, method: str, message: Message, related: int) -> None:
        """Handle a notification or a request from the server."""
        if message.id is not UNSET and message.id is not None:
            self.questions.ask(message.id, method, message.params, related)
        elif method == "notifications/progress":
            progress = messages.peek(message.params, dict[str, Raw]) or {}
            if self.requests.progress(progress) or self.tasks.progress(progress):
                self.saw_life = True
        elif method == "notifications/message":
            self._log(message.params, related)
        elif method == "notifications/resources/updated":
            self.resource_updated(message.params)
        elif method == "notifications/cancelled":
            if cancellation := messages.peek(message.params, Cancellation):
                self.questions.withdraw(cancellation.request_id)
        elif method == "notifications/subscriptions/acknowledged":
            self.capabilities.listening.acknowledged()
        elif method == COMPLETE:
            self.addressing.visit_completed(message.params)
        elif method in EVERY_CHANGE:
            self.capabilities.list_changed(method)
        elif method != STATUS_NOTICE or not self.tasks.status_changed(message.params):
            self._pass_on(method, message.params, related)

    def _log(self, params: Raw, related: int) -> None:
        audience, shown = self.addressing.addressee(params, related)
        if audience is not None and audience.present:
            audience.log(shown)
        else:
            self.output.note("log", params)

    def _pass_on(self, method: str, params: Raw, related: int) -> None:
        client = self.declared.direct_client
        if client is not None and not method.startswith("mcpd/"):
            (self.requests.audience(related) or client).pass_on(method, params)

    def _reject(self, head: bytes, tail: bytes, error: RpcError) -> None:
        """Fail the call, if there is one, that an unusable frame was meant to answer."""
        if b'"jsonrpc"' in head or b'"jsonrpc"' in tail:
            message = decoding.salvage(head, tail)
            if message.method is None:
                if self.requests.resolve(message.id, error):
                    self.saw_life = True
                    return
                if message.jsonrpc:
                    self.requests.stray(error, anonymous=False)
        self._skip(head, cut=True)

    def _skip(self, frame: bytes, *, cut: bool = False) -> None:
        self.output.note("stdout", frame, cut=cut)
        self.warn("Skipped output that isn't an MCP message; `mcpd logs` shows it.")
