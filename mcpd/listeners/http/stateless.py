"""A stateless request over HTTP: its headers must agree with its body, and it stands alone."""

from collections.abc import Mapping
from http import HTTPStatus

import trio
from msgspec import Raw

from mcpd.gateway.gateway import Gateway
from mcpd.gateway.peer import Peer
from mcpd.listeners.admission import Admission
from mcpd.listeners.http.exchange import Exchange
from mcpd.protocol import errors, headers, trace_context
from mcpd.protocol.budget import Account
from mcpd.protocol.envelope import Envelope, claimed_revision, read_envelope
from mcpd.protocol.errors import RpcError
from mcpd.protocol.messages import ABSENT, Fields, Message, peek

STATUSES: Mapping[int, HTTPStatus] = {
    errors.HEADER_MISMATCH: HTTPStatus.BAD_REQUEST,
    errors.MISSING_CAPABILITY: HTTPStatus.BAD_REQUEST,
    errors.UNSUPPORTED_VERSION: HTTPStatus.BAD_REQUEST,
    errors.METHOD_NOT_FOUND: HTTPStatus.NOT_FOUND,
}


class _Nowhere:
    """The channel for what belongs to no request, which a stateless caller can't be told."""

    def __init__(self, account: Account) -> None:
        self.account = account

    def send(self, message: bytes) -> None:
        pass

    def conclude(self, answer: bytes | None, code: int = 0) -> None:
        pass

    async def wait_flushed(self) -> None:
        await trio.lowlevel.checkpoint()


class Stateless:
    def __init__(self, gateway: Gateway) -> None:
        self.callers: set[Peer] = set()
        self._gateway = gateway

    def serve(
        self,
        exchange: Exchange,
        admission: Admission,
        sent: Mapping[str, str],
        message: Message,
        size: int,
    ) -> None:
        """Hand a request to the gateway, or raise the `RpcError` that earns it a 400."""
        method = message.method
        assert method is not None
        params = peek(message.params, dict[str, Raw]) or {}
        envelope = _open_envelope(sent, params)
        # Callers reuse each other's ids, so each request has a peer of its own.
        peer = admission.peer(self._gateway, _Nowhere(exchange.account), default_name="")
        headers.check(sent, method, params, {})
        if method == "mcpd/events/subscribe":
            why = "Events need a session, a websocket or the Unix socket."
            raise RpcError(errors.INVALID_REQUEST, why)
        peer.mirrored_headers = sent  # a tool may ask for more of them, which its call checks
        self._attend(peer, exchange)
        trace = trace_context.from_headers(sent)
        self._gateway.dispatch(peer, message, envelope, exchange, size, trace)

    def _attend(self, peer: Peer, exchange: Exchange) -> None:
        """The peer leaves with its answer, or with its connection, which cancels the request."""
        self._gateway.arrive(peer)
        self.callers.add(peer)

        def leave(code: int = 0) -> None:
            if peer in self.callers:
                self.callers.remove(peer)
                self._gateway.depart(peer)

        exchange.statuses = STATUSES
        exchange.on_conclude = exchange.on_abandon = leave


def _open_envelope(sent: Mapping[str, str], params: Fields) -> Envelope | None:
    meta = peek(params.get("_meta", ABSENT), dict[str, Raw]) or {}
    claimed, header = claimed_revision(meta), sent.get("mcp-protocol-version")
    if header is None:
        raise headers.mismatch("the MCP-Protocol-Version header is missing")
    if claimed not in (None, header):
        raise headers.mismatch("the MCP-Protocol-Version header doesn't match the body")
    return read_envelope(meta, required=True)
