"""The daemon's objects in one process, in virtual time, around a server that lives in memory.

Tests build nothing of that graph themselves, so a new constructor argument is added here alone.
"""

import json
import math
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, wraps
from inspect import signature
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import Mock, patch

import hypothesis
import trio
import trio.testing
from msgspec import Raw

from mcpd.config.paths import StateDir
from mcpd.config.settings import Limits, ServerConfig, ServerEntry
from mcpd.connection import backlog, pacing
from mcpd.connection.calls import Call, ClientTraits
from mcpd.connection.capabilities import Capabilities
from mcpd.connection.declared_client import DeclaredClient
from mcpd.connection.failures import ErrorTranslator, Failure, exited
from mcpd.connection.mailbox import Mailbox
from mcpd.connection.negotiation import Negotiation
from mcpd.connection.opener import TransportOpener
from mcpd.connection.requests import RequestManager
from mcpd.gateway.methods import method_table
from mcpd.poller import open_poller
from mcpd.process.child import Spawner
from mcpd.process.direct.starter import DirectStarter
from mcpd.process.sandbox.launcher import Launcher
from mcpd.process.sandbox.store import SandboxStore
from mcpd.protocol.budget import Budget
from mcpd.protocol.errors import McpdError
from mcpd.supervision.callers import NO_CONTEXT, CallerContext
from mcpd.supervision.stopped import StoppedServers
from mcpd.supervision.store import CatalogStore
from mcpd.supervision.supervisor import Supervisor
from mcpd.supervision.tenants import Tenant
from mcpd.tasks import TaskSupervisor, open_branch
from mcpd.telemetry.events import FREQUENT, Attribution, EventStream
from mcpd.telemetry.output import OutputLog
from mcpd.telemetry.redaction import Redactor

NAME = "files"
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": True}}}

METHODS = method_table(**{handler: Mock() for handler in signature(method_table).parameters})

seeded = hypothesis.settings(derandomize=True, deadline=None, database=None, max_examples=60)
quiet = trio.testing.wait_all_tasks_blocked


def virtual(test):
    """Runs an async test on a clock that starts at 0 and jumps whenever all tasks wait.

    Work takes next to no time too, or a busy machine would make readers rest.
    """

    @wraps(test)
    def run(*arguments, **fixtures):
        clock = trio.testing.MockClock(autojump_threshold=0)
        tick = partial(next, count(0, 1e-9))
        with (
            patch.object(backlog, "perf_counter", tick),
            patch.object(pacing, "perf_counter", tick),
        ):
            trio.run(partial(test, *arguments, **fixtures), clock=clock)

    return run


def raw(value):
    return Raw(json.dumps(value).encode())


class Client:
    context = NO_CONTEXT
    present = True
    anonymous = False
    capabilities = {}
    traits = ClientTraits()
    least_log_level = None

    def __init__(self, name="ann"):
        self.client = name
        self.notices = []
        self.logs = []

    def notify(self, method, params):
        self.notices.append((method, params))

    def log(self, params):
        self.logs.append(json.loads(bytes(params)))


class Ticket:
    """A client's tool call, and every answer that it has been given."""

    def __init__(self, tag="call", client=None, timeout=None, **params):
        self.tag = tag
        self.answers = []
        self.answered_at = None
        self.answered = trio.Event()
        fields = {key: raw(value) for key, value in {"name": tag, **params}.items()}
        self.call = Call("tools/call", fields, self._take, client or Client(), timeout)

    def _take(self, answer):
        self.answers.append(answer)
        self.answered_at = trio.current_time()
        self.answered.set()

    @property
    def result(self):
        """The server's result, or the kind and outcome of mcpd's error, or None if cancelled."""
        (answer,) = self.answers
        if isinstance(answer, McpdError):
            return answer.kind.label, answer.outcome
        return answer and json.loads(bytes(answer.unwrap()))

    async def wait(self):
        await self.answered.wait()
        return self.result


class MemoryServer:
    """A transport and the server behind it. Tool calls stay in `held` until a test answers."""

    pid = None
    name = "memory"
    has_headers = False
    hears_since = 0.0

    def __init__(self):
        self.launched_at = trio.current_time()
        self.results = {"initialize": GREETING, "ping": {}, "tools/list": {"tools": []}}
        self.reading = True
        self.received = []
        self.held = {}
        self.closed = None
        self._unread = set()
        self._say, self._output = trio.open_memory_channel(math.inf)

    def got(self, method):
        return [message for message in self.received if message.get("method") == method]

    def write(self, frame):
        self._say.send_nowait(frame)

    def say(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def answer(self, tag="call"):
        self.say(id=self.held.pop(tag)["id"], result={"tag": tag})

    def crash(self, status=1):
        self.reading = False
        self.write(exited(status))

    def agree(self, revision):
        self.revision = revision

    def has_read_all(self):
        return self.reading

    async def send(self, batch):
        for outgoing in batch:
            if self.reading:
                self._read(json.loads(outgoing.data))
            else:
                self._unread.add(outgoing.id)
        await trio.lowlevel.checkpoint()

    def _read(self, message):
        self.received.append(message)
        if message.get("method") == "tools/call":
            self.held[message["params"]["name"]] = message
        elif message.get("method") in self.results:
            self.say(id=message["id"], result=self.results[message["method"]])

    async def receive(self):
        frame = await self._output.receive()
        if isinstance(frame, Failure):
            raise frame
        return [frame]

    def recall(self):
        return self._unread

    async def aclose(self, *, graceful):
        self.closed = "gracefully" if graceful else "by force"


class Rig:
    """A supervisor with one server. `on_launch` is given each process before mcpd speaks to it."""

    def __init__(self, nursery, directory, on_launch, config, limits):
        self.limits = limits
        self.launch_time = 0
        self.on_launch = on_launch
        self.processes = []
        self.events = []
        stream = EventStream(Redactor())
        stream.add_sink(self.events.append, FREQUENT)
        self.supervisor = Supervisor(
            tasks=TaskSupervisor(nursery, stream.report_bug),
            events=stream,
            limits=limits,
            transports=SimpleNamespace(open=self._connect),
            catalogs=CatalogStore(directory, stream),
            stopped=StoppedServers(directory / "stopped.json", stream),
            sandboxes=SandboxStore(StateDir(directory)),
            environment={},
        )
        self._redactor = stream.redactor
        entry = ServerEntry(name=NAME, config=config, source="test", written=(config, directory))
        self.server = self.supervisor.add(entry)

    def tenant(self, user, token=None):
        """A client in a new session."""
        client, who = Client(user), Attribution(user, None, user, "broker")
        tenant = Tenant(who, frozenset(), self._redactor.lend(), self.limits)
        tenant.credentials = {NAME: {"TOKEN": token or f"token-of-{user}"}}
        client.context = CallerContext(tenant=tenant)
        return client

    def rotate(self, client, token):
        client.context.tenant.credentials = {NAME: {"TOKEN": token}}
        self.server.rotate(client.context)

    @property
    def process(self):
        return self.processes[-1]

    @property
    def crashes(self):
        return [event.reason for event in self.events if event.type == "mcp_server_crash"]

    def submit(self, *arguments, **options):
        ticket = Ticket(*arguments, **options)
        try:
            self.server.instance(ticket.call.audience).submit(ticket.call)
        except McpdError as refusal:
            ticket.call.settle(refusal)
        return ticket

    async def call(self, *arguments, **options):
        """Submit a call, and let it get as far as it can without time passing."""
        ticket = self.submit(*arguments, **options)
        await quiet()
        return ticket

    async def _connect(self, *_):
        await trio.sleep(self.launch_time)
        self.processes.append(MemoryServer())
        self.on_launch(self.process)
        return self.process


@asynccontextmanager
async def open_rig(on_launch=lambda process: None, limits=None, **settings):
    with TemporaryDirectory() as directory:
        async with trio.open_nursery() as nursery:
            config = ServerConfig(**{"command": "x", "protocol": "handshake"} | settings)
            rig = Rig(nursery, Path(directory), on_launch, config, limits or Limits())
            await quiet()
            yield rig
            await rig.supervisor.shut_down()
            nursery.cancel_scope.cancel()
    assert [event.message for event in rig.events if "Traceback" in (event.message or "")] == []
    assert all(process.closed for process in rig.processes)


open_tenant_rig = partial(open_rig, credentials=("TOKEN",), sharing="session")


# The actor's parts, each alone.


class Ledger:
    """Stands for the reaper."""

    def __init__(self):
        self.groups = {}
        self.next_launch = count().__next__
        self.remember = self.groups.__setitem__

    def announce_self(self, launch):
        pass

    def release(self, launch):
        self.groups.pop(launch, None)


def translator():
    return ErrorTranslator(NAME)


def mailbox_and_requests():
    mailbox = Mailbox(ServerConfig(), translator())
    mailbox.deliver()
    return mailbox, RequestManager(mailbox, DeclaredClient(ServerConfig()))


def capabilities(mailbox, publish, warn):
    return Capabilities(mailbox, most_bytes=1 << 20, over_http=bool, publish=publish, warn=warn)


async def greet(mailbox):
    return await Negotiation(
        mailbox, MemoryServer(), DeclaredClient(ServerConfig()).hello(), 10
    ).exchange(("handshake",))


@asynccontextmanager
async def open_child(command, *args, state="/nonexistent", emit=None, **settings):
    """Yields a real stdio transport, its output log, and the groups in the reaper's care."""
    config = ServerConfig(command=command, args=args, **settings)
    events, ledger = EventStream(Redactor()), Ledger()
    output, spawner = OutputLog(events.redactor), Spawner(ledger)
    async with (
        open_poller(events.report_bug) as poller,
        open_branch(events.report_bug) as tasks,
        AsyncExitStack() as afterwards,
    ):
        opener = TransportOpener(
            poller=poller,
            direct=DirectStarter(spawner),
            tasks=tasks,
            spawner=spawner,
            launcher=Launcher(StateDir(Path(state)), spawner, tasks),
            keyring=None,
            redactor=events.redactor,
            budget=Budget(1 << 20),
            message_size=4096,
        )
        entry = ServerEntry(name=NAME, config=config, source="test")
        environment = {"PATH": "/usr/bin:/bin"}
        transport = await opener.open(entry, environment, None, output, emit, afterwards)
        try:
            yield transport, output, ledger.groups.values()
        finally:
            await transport.aclose(graceful=True)
