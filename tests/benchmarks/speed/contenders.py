"""mcpd, its peers and the bare server, each started before the same echo server."""

import asyncio
import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2
import psutil

from tests.benchmarks.speed import clients
from tests.harness import Daemon

PEERS = Path(__file__).parents[3] / "build" / "peers"
ECHO = [sys.executable, "-I", str(Path(__file__).with_name("echo.py"))]


class Running(NamedTuple):
    pids: list[int]
    """Those that were launched. The bare server has none."""
    connect: object
    """Makes a client, when awaited."""

    def own_processes(self):
        """The gateway and its helpers, without the servers behind it and their shells."""
        helpers = [it for it in self._descendants() if not _serves(it)]
        return [*map(psutil.Process, self.pids), *helpers]

    def servers(self):
        return [it for it in self._descendants() if it.cmdline()[: len(ECHO)] == ECHO]

    def cpu_time(self):
        return sum(sum(it.cpu_times()[:2]) for it in self.own_processes())

    def memory(self, kind="rss"):
        return sum(getattr(it.memory_full_info(), kind) for it in self.own_processes())

    def _descendants(self):
        return [it for pid in self.pids for it in psutil.Process(pid).children(recursive=True)]


def _serves(process):
    with suppress(psutil.NoSuchProcess):
        return "echo.py" in " ".join(process.cmdline() or ["echo.py"])  # a zombie has none
    return True


def echo_table(tools=1):
    return {"command": ECHO[0], "args": [*ECHO[1:], str(tools)]}


@asynccontextmanager
async def mcpd(scheme, servers=None, settings=None, more="", checkout=None):
    """As shipped: a token, argument checks, events, metrics and history."""
    env = {"PYTHONPATH": str(checkout)} if checkout else None
    daemon = Daemon(servers or {"echo": echo_table()}, settings, env=env)
    with daemon.config_path.open("a") as config:
        config.write(more)
    with daemon:
        address = daemon.socket_path if scheme == "unix" else f"//127.0.0.1:{daemon.port}/mcp"
        connect = partial(clients.connect, f"{scheme}:{address}", daemon.token("client"))
        yield Running([daemon.process.pid], connect)


@asynccontextmanager
async def bare_server():
    pipe = subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        *ECHO, stdin=pipe, stdout=pipe, limit=clients.BUFFER
    )
    try:
        yield Running([], clients.Lines(server.stdout, server.stdin).greet)
    finally:
        server.stdin.close()
        await server.wait()


@asynccontextmanager
async def peer(url, command):
    async with _listening(command, {"FASTMCP_CHECK_FOR_UPDATES": "off"}) as (pid, port):
        yield Running([pid], partial(clients.connect, url.format(port)))


@asynccontextmanager
async def contextforge():
    """It launches no server, and its own adapter mixes up concurrent calls, so mcp-proxy helps."""
    programs = _installed("mcp-contextforge-gateway") / "bin"
    secret = secrets.token_urlsafe(48)
    variables = dict.fromkeys(_FORGE_SECRETS, secret) | _FORGE_SETTINGS

    def gateway(port, home):
        return [programs / "mcpgateway", "--port", port, "--no-access-log"]

    async with (
        _listening(_mcp_proxy, {}) as (adapter_pid, adapter_port),
        _listening(gateway, variables) as (pid, port),
    ):
        admin = ["--username", "admin@example.com", "--admin", "--secret", secret]
        command = [programs / "python", "-m", "mcpgateway.utils.create_jwt_token", *admin]
        printed = await asyncio.to_thread(
            subprocess.check_output, command, env=variables, stderr=subprocess.DEVNULL
        )
        token = printed.decode().strip()
        server = {"name": "echo", "url": _HTTP.format(adapter_port), "transport": "STREAMABLEHTTP"}
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http:
            added = await http.post(f"http://127.0.0.1:{port}/gateways", json=server, timeout=60)
        assert added.is_success, added.text
        yield Running([pid, adapter_pid], partial(clients.connect, _HTTP.format(port) + "/", token))


@asynccontextmanager
async def _listening(command, variables):
    """`command` is given a port and a directory. Each peer's logging is turned down."""
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            command(str(port), Path(home)),
            env={"PATH": os.environ["PATH"], "HOME": home, **variables},
            cwd=home,
            stdin=subprocess.PIPE,  # supergateway leaves when its input ends
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process,
    ):
        try:
            while not _listens(port):
                assert process.poll() is None, f"{process.args} exited"
                await asyncio.sleep(0.05)
            yield process.pid, port
        finally:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(signal.SIGKILL)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _installed(name):
    """The directory of the version that the Makefile installed last."""
    return max(PEERS.glob(f"*/{name}@*/.installed"), key=lambda it: it.stat().st_mtime).parent


def _supergateway(*flags):
    def command(port, home):
        program = _installed("supergateway") / "node_modules/.bin/supergateway"
        own = ["--stdio", shlex.join(ECHO), "--logLevel", "none", "--outputTransport", *flags]
        return [program, "--port", port, *own]

    return command


def _mcp_proxy(port, home):
    program = _installed("mcp-proxy") / "bin/mcp-proxy"
    return [program, "--port", port, "--log-level", "ERROR", "--", *ECHO]


def _fastmcp(port, home):
    (servers := home / "mcp.json").write_text(json.dumps({"mcpServers": {"echo": echo_table()}}))
    own = ["--transport", "http", "--port", port, "--log-level", "ERROR", "--no-banner"]
    return [_installed("fastmcp") / "bin/fastmcp", "run", servers, *own]


_HTTP = "http://127.0.0.1:{}/mcp"
_FORGE_SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
)
_FORGE_SETTINGS = {"SSRF_ALLOW_LOCALHOST": "true", "RATE_LIMITING_ENABLED": "false"}

CONTENDERS = {
    "the server alone": bare_server,
    "mcpd, Unix socket": partial(mcpd, "unix"),
    "mcpd, websocket": partial(mcpd, "ws"),
    "supergateway, websocket": partial(peer, "ws://127.0.0.1:{}/message", _supergateway("ws")),
    "mcpd, HTTP": partial(mcpd, "http"),
    "mcpd, stateless HTTP": partial(mcpd, "stateless"),
    "supergateway, HTTP": partial(peer, _HTTP, _supergateway("streamableHttp", "--stateful")),
    "mcp-proxy, HTTP": partial(peer, _HTTP, _mcp_proxy),
    "FastMCP, HTTP": partial(peer, _HTTP, _fastmcp),
    "ContextForge, HTTP": contextforge,
}
