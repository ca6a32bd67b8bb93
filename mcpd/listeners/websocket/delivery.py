"""Handing a websocket's messages to the gateway, whoever has cut them from their frames."""

from itertools import count

import trio
from trio_websocket import WebSocketConnection

from mcpd.connection.backlog import MESSAGES_PER_TURN, Backlog, SlowWork
from mcpd.gateway.gateway import Gateway
from mcpd.gateway.peer import Peer
from mcpd.listeners.websocket.stream import LinkStream


def can_move(peer: Peer, gateway: Gateway) -> bool:
    """Whether to close with 1012, which promises that no unanswered request has run, or will."""
    return gateway.hands_over and gateway.draining and not peer.requests


class Delivery:
    """Stands in for the channel through which trio-websocket's reader passes on messages.

    That channel, its one private part that mcpd touches, takes two scheduler passes for each
    message. They are a tenth of the cost of a call, and on a busy daemon they would starve a
    client that sends many at once.
    """

    def __init__(
        self, socket: WebSocketConnection, stream: LinkStream, gateway: Gateway, peer: Peer
    ) -> None:
        self._socket, self._stream, self._gateway = socket, stream, gateway
        self._peer: Peer | None = peer
        self._channel = socket._send_channel
        self._turns = count(1)
        self._backlog = Backlog(self._receive)

    async def run(self) -> None:
        """Return on a binary message, or raise `ConnectionClosed`."""
        self._socket._send_channel = self  # type: ignore[assignment]
        self._stream.deliver_to(self._backlog)
        try:
            await self._socket.get_message()
        finally:
            self._peer = None

    async def send(self, message: str | bytes) -> None:
        self._stream.message_ended()
        if isinstance(message, bytes) or self._peer is None or self._socket.closed:
            self._peer = None
            return await self._channel.send(message)
        if self._backlog.add([message.encode()]):
            await self._backlog.finish()
        elif next(self._turns) % MESSAGES_PER_TURN == 0:
            await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await self._channel.aclose()

    def _receive(self, message: bytes) -> SlowWork | None:
        peer = self._peer
        if peer is None or self._socket.closed:
            return None
        if self._gateway.hands_over and can_move(peer, self._gateway):
            assert peer.hang_up is not None
            peer.hang_up()
            return None
        return self._gateway.receive(peer, message)
