"""A tool call, and the two things that it passes between: its parent and its target."""

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from msgspec import Raw, Struct

from mcpd.connection.calls import Answer
from mcpd.connection.server_tasks import ServerTask
from mcpd.gateway.calls.admission import StepAdmission
from mcpd.gateway.policy import Rule
from mcpd.gateway.relay import Relay
from mcpd.gateway.request import Request
from mcpd.protocol.errors import Outcome
from mcpd.protocol.messages import EMPTY, NULL, Fields
from mcpd.protocol.schemas import Mismatch
from mcpd.supervision.filtering import ListedTool
from mcpd.supervision.server import Server
from mcpd.telemetry.events import Event


class Parent(Struct, frozen=True):
    """The task of a run that makes a call."""

    task: str
    depth: int
    steps: StepAdmission
    find_server: Callable[[str], Server]
    workflow: str | None = None
    run_id: str | None = None
    installed: bool = False
    """Whether the run is of an installed workflow, which a policy may trust with more."""


OnAnswer = Callable[["ToolCall", Answer], None]
ResultCheck = Callable[["ToolCall", ListedTool, Raw], Answer]


class Target(Protocol):
    """A tool that has been found, and the way to run it."""

    @property
    def tool(self) -> ListedTool: ...

    def send(self, call: "ToolCall", on_answer: OnAnswer) -> None:
        """Set it going without waiting, and leave the way to stop it in `call.stop`."""


class ToolSource(Protocol):
    """Where tools come from. Each method raises the `RpcError` that says why there is none."""

    def claims(self, call: "ToolCall") -> bool: ...

    def find(self, call: "ToolCall") -> Target | None:
        """None if that takes waiting."""

    async def discover(self, call: "ToolCall") -> Target:
        """This may start a server."""


class ToolCall:
    """It exists from the request's arrival, so every wait and every refusal is timed."""

    __slots__ = (
        "_checked",
        "_mismatches",
        "approved",
        "began",
        "event",
        "from_stateless",
        "held_for",
        "holds_slot",
        "must_ask",
        "name",
        "on_answer",
        "outcome",
        "params",
        "parent",
        "passed_at",
        "relay",
        "request",
        "result_checks",
        "server",
        "server_name",
        "stop",
        "task",
        "timeout",
        "tool",
        "via",
    )

    event: Event
    """That of its end. The pipeline drafts it, and each stage adds what it learns."""
    _mismatches: list[Mismatch]

    def __init__(
        self,
        request: Request,
        name: str,
        params: Fields,
        server_name: str | None = None,
        timeout: float | None = None,
        parent: Parent | None = None,
    ) -> None:
        """Without `server_name`, `name` is as the caller's connection lists it."""
        self.request = request
        self.name = name
        self.params = params
        self.server_name = server_name
        self.timeout = timeout
        self.parent = parent
        self.began = perf_counter()
        self.passed_at: float | None = None
        """When it had passed its checks."""
        self.relay: Relay | None = None
        """Takes it to a server, which may keep it waiting after that."""
        self.result_checks: tuple[ResultCheck, ...] = ()
        self.on_answer: OnAnswer | None = None
        """None once it has finished."""
        self.stop: Callable[[], None] | None = None
        """Ends whatever it is waiting for."""
        self.holds_slot = False
        self._checked: ListedTool | None = None
        self.held_for = 0.0
        """Seconds spent waiting for a person, which `timeout` leaves out."""
        self.server: Server | None = None
        self.tool: ListedTool | None = None
        self.outcome: Outcome = "not_sent"
        """What it means if its answer is a result that says that the tool failed."""
        self.from_stateless = False
        self.via: str | None = None
        """The tool of mcpd's own that makes it, if one does."""
        self.must_ask: Rule | None = None
        self.approved: tuple[Server | None, Raw] | None = None
        """The server and the tool's definition that a person has agreed to."""
        self.task: ServerTask | None = None
        """The task that it was answered with. Its result comes later, to another request."""

    @property
    def arguments(self) -> Raw:
        arguments: Raw = self.params.get("arguments", NULL)
        return EMPTY if arguments == NULL else arguments

    def is_restricted(self) -> bool:
        """Whether its caller has a profile or a session, or it comes through a tool of mcpd's.

        A check that treats some callers differently must have them counted here, or it won't run.
        """
        peer = self.request.peer
        has_profile = peer.profile is not None or peer.grant.bound is not None
        return has_profile or peer.context.tenant is not None or self.via is not None

    def mismatches(self, tool: ListedTool) -> list[Mismatch]:
        """Between its arguments and a tool's schema. Resolving asks first, and checking again."""
        if self._checked is not tool:
            schema = None if tool.config.validate_arguments is False else tool.input_schema
            self._mismatches = [] if schema is None else schema.problems(self.arguments)
            self._checked = tool
        return self._mismatches

    def fits(self, tool: ListedTool) -> bool:
        return not self.mismatches(tool)

    @property
    def time_left(self) -> float | None:
        """Of its caller's `timeout`. It is rounded, since errors quote it."""
        if self.timeout is None:
            return None
        waited = round(perf_counter() - self.began - self.held_for, 2)
        return max(round(self.timeout - waited, 6), min(self.timeout, 0.01))
