"""A request on its way to a server, and the one place where it gets its one answer."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import trio
from msgspec import Raw, Struct

from mcpd.protocol.errors import Outcome, RpcError
from mcpd.protocol.messages import ABSENT, Fields, Reply, encode
from mcpd.protocol.questions import InputRequest
from mcpd.protocol.revisions import Era

Answer = Reply | RpcError | None
"""The server's reply, mcpd's own error, or None for a call that its caller cancelled."""


class Question:
    """What a server asks of a client. It gets one reply, or is withdrawn."""

    def __init__(self, name: str, asked: InputRequest, on_reply: Callable[[Reply], None]) -> None:
        self.name = name
        """What the server calls it: its request's id, or its key in `inputRequests`."""
        self.asked = asked
        self.on_withdrawal: Callable[[], None] | None = None
        self._on_reply: Callable[[Reply], None] | None = on_reply

    @property
    def open(self) -> bool:
        return self._on_reply is not None

    def reply(self, reply: Reply) -> None:
        on_reply, self._on_reply = self._on_reply, None
        if on_reply is not None:
            on_reply(reply)

    def refuse(self, error: RpcError) -> None:
        self.reply(Reply(error=Raw(encode(error.to_wire()))))

    def withdraw(self) -> None:
        was_open, self._on_reply = self.open, None
        if was_open and self.on_withdrawal is not None:
            self.on_withdrawal()


class ClientTraits(Struct, frozen=True):
    """What a client has said of itself. One that only uses mcpd's own methods has said nothing."""

    era: Era | None = None
    revision: str | None = None
    capabilities: Mapping[str, Any] = {}
    info: Raw = ABSENT
    pinned: str | None = None
    """The one server that it is connected to."""


class Audience(Protocol):
    """The client behind a call or a subscription, as the server's side sees it."""

    @property
    def client(self) -> str: ...

    @property
    def anonymous(self) -> bool:
        """Whether `client` is only a token, which several callers may hold."""

    @property
    def present(self) -> bool: ...

    def notify(self, method: str, params: object) -> None: ...

    def log(self, params: Raw) -> None: ...

    @property
    def least_log_level(self) -> str | None:
        """None if it wants no logs."""

    @property
    def capabilities(self) -> Mapping[str, Any]: ...

    @property
    def traits(self) -> ClientTraits: ...

    def ask(self, question: Question) -> None: ...

    def pass_on(self, method: str, params: Raw) -> None:
        """Take a notification that mcpd makes nothing of, from a server that is its own."""

    def show_stderr(self, text: str) -> None: ...


class Keeper(Protocol):
    """The mailbox that holds a call until it is settled."""

    def release(self, call: "Call", *, abandoned: bool) -> None: ...


class Call(Struct, eq=False):
    """Answers come by callback, not to a waiting task: a task for each call would double its cost.

    A call with no audience is one that mcpd makes for itself.
    """

    method: str
    params: Fields
    on_answer: Callable[[Answer], None] | None
    """None once it is settled."""
    audience: Audience | None = None
    timeout: float | None = None
    """The caller's own bound on the whole call, which replaces `request_timeout`."""
    waited: float = 0.0
    """How much of `request_timeout` went on starting a server that had never been seen."""
    repeatable: bool = False
    takes_task: bool = False
    """Whether a stateless server is told that the client can follow a task."""
    of_tenant: bool = False
    progress_token: Raw | None = None

    keeper: Keeper | None = None
    deadline: float = math.inf
    last_deadline: float = math.inf
    """Progress moves `deadline` on, but never past this."""
    likely_error: RpcError | None = None
    """The answer at the deadline in place of a timeout, after a reply that fitted no call."""
    id: int = 0
    """The id under which the current process has it; 0 while it is unsent."""
    withheld: bool = False
    """Whether it has an id, but its transport knows that the server hasn't acted on it."""
    sent_at: float = 0.0
    written_at: float | None = None
    """The same moment by `perf_counter`, the clock of the records."""
    stateless: bool = False
    """The era of the server that it was sent to."""
    questions: int = 0
    """How many questions to its client the server may be waiting on."""
    redialled: bool = False
    may_have_run: bool = False
    """Whether an earlier process had it."""

    @property
    def settled(self) -> bool:
        return self.on_answer is None

    @property
    def outcome(self) -> Outcome:
        sent = self.id and not self.withheld
        return "unknown" if sent or self.may_have_run else "not_sent"

    def settle(self, answer: Answer, *, abandoned: bool = False) -> None:
        """The first answer wins. `abandoned` means that the server should stop working on it."""
        on_answer = self.on_answer
        if on_answer is None:
            return
        self.on_answer, self.params = None, {}
        if self.keeper is not None:
            self.keeper.release(self, abandoned=abandoned)
        on_answer(answer)

    def cancel(self) -> None:
        self.settle(None, abandoned=True)


class Waiter:
    """An `on_answer` for callers that would rather wait."""

    def __init__(self) -> None:
        self._answered = trio.Event()
        self._answer: Answer = None

    def __call__(self, answer: Answer) -> None:
        self._answer = answer
        self._answered.set()

    async def wait(self, cancel: Callable[[], None]) -> Reply:
        """Return the server's reply or raise mcpd's error. Cancelling this cancels the call."""
        try:
            await self._answered.wait()
        finally:
            cancel()
        if isinstance(self._answer, RpcError):
            raise self._answer
        if self._answer is None:
            # Its request was cancelled, and the waiting task's own cancellation is on its way.
            await trio.sleep_forever()
        return self._answer
