"""The Unix socket: one message a line. Reaching the file makes the caller an administrator."""

import os
from functools import partial
from typing import Literal

import trio
from msgspec import Struct

from mcpd import host
from mcpd.connection.backlog import Backlog, SlowWork
from mcpd.gateway.auth.access import ADMIN, Grant, Tokens
from mcpd.gateway.gateway import Gateway
from mcpd.gateway.peer import Peer
from mcpd.listeners.link import Link, LinkChannel
from mcpd.listeners.table import ConnectionTable
from mcpd.poller import Poller
from mcpd.protocol import messages
from mcpd.protocol.budget import Principal
from mcpd.protocol.decoding import SMALL
from mcpd.protocol.errors import McpdError
from mcpd.protocol.framing import LineFramer, Oversized, one_line
from mcpd.protocol.messages import RequestId, peek


class _Token(Struct):
    token: str


class _Greeting(Struct):
    id: RequestId
    method: str
    params: _Token


class Lines(LinkChannel):
    def write(self, message: bytes) -> None:
        if len(message) <= SMALL:
            self._link.write(one_line(message) + b"\n")
        else:
            self._link.outbox.send(one_line(message), b"\n")


async def serve_unix(
    link: Link, gateway: Gateway, poller: Poller, table: ConnectionTable, tokens: Tokens
) -> None:
    pid, user = link.wire.peer_process() or (None, os.geteuid())

    def admit(grant: Grant, name: str | None) -> None:
        try:
            table.admit(link, Principal(grant.holder, name or pid), is_operator=grant.is_operator)
        except McpdError:
            link.outbox.finish()
            raise

    try:
        admit(ADMIN, None)
    except McpdError as full:
        return await link.wire.send_all(messages.error(None, full.to_wire()) + b"\n")
    with gateway.attend(gateway.new_peer(Lines(link), ADMIN), link.outbox.finish) as peer:
        # So each request is either answered or fails to be written, and none is left in doubt.
        link.say_goodbye = link.wire.stop_receiving
        peer.may_say_hello = True
        peer.admit_as = admit
        peer.is_other_user = user != os.geteuid()
        link.wire.may_pause = partial(_may_pause, peer, pid)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_Reader(link, gateway, peer, tokens).run, poller)
            await link.write_backlog()
            nursery.cancel_scope.cancel()


def _may_pause(peer: Peer, pid: int | None) -> bool:
    """A bridge stops reading whenever its editor does, and would lose its servers if dropped.

    Waiting is safe: a local client can't vanish unnoticed, and `buffered` bounds what it holds.
    """
    if peer.is_bridge:
        return True
    process = host.process_info(pid) if pid else None
    return process is not None and process.stopped


class _Reader:
    def __init__(self, link: Link, gateway: Gateway, peer: Peer, tokens: Tokens) -> None:
        self._tokens = tokens
        self._link = link
        self._gateway = gateway
        self._peer = peer
        self._framer = LineFramer(gateway.limits.message_size)
        self._ended = False
        self._backlog = Backlog(self._receive)

    async def run(self, poller: Poller) -> None:
        while not self._ended:
            await poller.attend(self._link.wire, self._take)
            await self._backlog.finish()
        # `echo ... | nc` closes its sending half, and still wants its answers.
        while self._peer.requests and not self._link.wire.hung_up():  # noqa: ASYNC110 - trio can't wait for a hang-up
            await trio.sleep(0.05)
        self._link.outbox.finish()

    def _take(self, data: bytes) -> Literal[True] | None:
        frames = self._framer.feed(data or b"\n")
        self._link.hold_input(self._framer.buffered)
        self._ended = not data
        return self._backlog.add(frames) or self._ended or None

    def _receive(self, frame: bytes | Oversized) -> SlowWork | None:
        if self._peer.may_say_hello and self._tokens.restore is not None:
            return partial(self._receive_first, frame)
        return self._gateway.receive(self._peer, frame)

    async def _receive_first(self, frame: bytes | Oversized) -> None:
        if not await self._fetch_session(frame):
            self._ended = True
            self._backlog.clear()
        elif slow_work := self._gateway.receive(self._peer, frame):
            await slow_work()

    async def _fetch_session(self, frame: bytes | Oversized) -> bool:
        """If this is a hello with a stored session's token, have that known before it is judged.

        False if the store can't tell. The connection must then end, as it is still an admin's.
        """
        hello = peek(frame, _Greeting) if isinstance(frame, bytes) else None
        if hello is not None and hello.method == "mcpd/hello":
            try:
                await self._tokens.fetch(hello.params.token)
            except McpdError as error:
                self._peer.channel.send(messages.error(hello.id, error.to_wire()))
                return False
        return True
