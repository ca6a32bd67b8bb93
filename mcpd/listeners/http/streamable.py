"""Streamable HTTP: which era a request is of, and which session it belongs to."""

from collections import Counter
from functools import partial
from http import HTTPStatus

import trio
from msgspec import UNSET, Struct

from mcpd.gateway.gateway import Gateway
from mcpd.gateway.intake import Malformed, read_message
from mcpd.listeners.admission import Admission
from mcpd.listeners.http.connection import HttpConnection
from mcpd.listeners.http.exchange import Exchange
from mcpd.listeners.http.guard import unavailable
from mcpd.listeners.http.messages import EVENTS, JSON, Head, Refusal, accepted, fields, media_type
from mcpd.listeners.http.parser import Arrival
from mcpd.listeners.http.resuming import renew_subscriptions, take_up
from mcpd.listeners.http.saved import SavedSessions
from mcpd.listeners.http.sessions import HttpSession
from mcpd.listeners.http.stateless import Stateless
from mcpd.protocol import trace_context
from mcpd.protocol.budget import Budget, Principal, who_pays
from mcpd.protocol.envelope import VERSION, find_marker, meta_of, unsupported_revision
from mcpd.protocol.errors import INVALID_REQUEST, Kind, McpdError, RpcError
from mcpd.protocol.messages import Message, peek
from mcpd.protocol.revisions import HANDSHAKE_REVISIONS, STATELESS
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream

METHODS = "GET, POST, DELETE"
_SAVED_METHODS = frozenset({"logging/setLevel", "resources/subscribe", "resources/unsubscribe"})


class _Resource(Struct):
    uri: str = ""


class Streamable:
    def __init__(
        self,
        gateway: Gateway,
        *,
        node: str,
        budget: Budget,
        events: EventStream,
        tasks: TaskSupervisor,
        saved: SavedSessions | None,
    ) -> None:
        self._new_session = partial(
            HttpSession, gateway, node=node, budget=budget, events=events, saved=saved
        )
        self._tasks = tasks
        self._saved = saved
        self._gateway = gateway
        self._limits = gateway.limits
        self._sessions: dict[str, HttpSession] = {}
        self._stateless = Stateless(gateway)

    def count_clients(self) -> int:
        return len(self._sessions) + len(self._stateless.callers)

    def expire_sessions(self, now: float, timeout: float) -> None:
        for session in list(self._sessions.values()):
            if session.idle_for(now) >= timeout:
                session.release()
            elif self._saved is not None:
                session.renew(now, timeout)

    def must_resume(self, head: Head) -> bool:
        """Whether a request names a session that only the store could have."""
        if self._saved is None:
            return False
        session_id = head.headers.get("mcp-session-id")
        return session_id is not None and session_id not in self._sessions

    async def resume(self, admission: Admission, head: Head) -> None:
        """If this finds nothing, `serve` says so."""
        assert self._saved is not None
        session_id = head.headers["mcp-session-id"]
        try:
            record = await self._saved.load(session_id)
            if record is None or record.caller != admission.caller:
                return
            if admission.grant.ended is not None or session_id in self._sessions:
                return
            self._make_room(admission.principal)
            admission.grant.admit_connection()
        except McpdError as error:
            if error.kind is Kind.SESSION_EXPIRED:
                return
            raise unavailable(error) from None
        session = self._new_session(admission, self._sessions, resumed_id=session_id)
        take_up(session, record)
        session.save()
        if session.unrenewed:
            renew = partial(renew_subscriptions, self._gateway, session)
            self._tasks.start_temporary("request", renew)

    async def serve_large(
        self, connection: HttpConnection, arrival: Arrival, admission: Admission
    ) -> None:
        """Like `serve`, with pauses for other clients while the body is read."""
        body = bytes(arrival.body)
        arrival.body.clear()
        try:
            message = await self._gateway.read_large(body, connection.link.account)
        except Malformed as malformed:
            return Exchange(connection, arrival).reject(malformed.error, malformed.id)
        exchange = Exchange(connection, arrival)
        try:
            self._post(exchange, admission, arrival.head, message, body)
        except Malformed as malformed:
            exchange.reject(malformed.error, malformed.id)

    def serve(self, connection: HttpConnection, arrival: Arrival, admission: Admission) -> None:
        """Set a response going. It is usually finished later, by whoever has the answer."""
        head, body = arrival.head, bytes(arrival.body)
        arrival.body.clear()
        exchange = Exchange(connection, arrival)
        try:
            if head.method == "POST":
                self._post(exchange, admission, head, read_message(body, self._limits), body)
            elif head.method == "GET":
                self._find_session(admission, head).listen(exchange)
            else:
                self._find_session(admission, head).end()
                exchange.respond(HTTPStatus.OK)
        except Malformed as malformed:
            exchange.reject(malformed.error, malformed.id)
        except RpcError as error:
            exchange.reject(error, None)

    def _post(
        self, exchange: Exchange, admission: Admission, head: Head, message: Message, body: bytes
    ) -> None:
        is_request = message.method is not None and message.id is not UNSET
        revision = head.headers.get("mcp-protocol-version")
        try:
            if revision != STATELESS and not (is_request and _has_envelope(message, body)):
                session = self._session_for(exchange, admission, head, message)
                trace = trace_context.from_headers(head.headers)
                self._gateway.dispatch(session.peer, message, None, exchange, len(body), trace)
            elif is_request:
                self._stateless.serve(exchange, admission, head.headers, message, len(body))
            elif message.method is None:
                raise RpcError(INVALID_REQUEST, "Invalid request: nothing awaits this reply.")
        except RpcError as error:
            raise Malformed(error, message if is_request else None) from None
        if not is_request:
            exchange.respond(HTTPStatus.ACCEPTED)

    def _session_for(
        self, exchange: Exchange, admission: Admission, head: Head, message: Message
    ) -> HttpSession:
        opening = message.method == "initialize" and message.id is not UNSET
        if not opening or "mcp-session-id" in head.headers:
            session = self._find_session(admission, head)
            session.carry(exchange)
            if message.method in _SAVED_METHODS:
                exchange.on_conclude = session.save
            if session.unrenewed and message.method == "resources/unsubscribe":
                session.unrenewed.pop((peek(message.params, _Resource) or _Resource()).uri, None)
            return session
        _check_revision(head)
        self._make_room(admission.principal)
        admission.grant.admit_connection()
        session = self._new_session(admission, self._sessions)
        session.carry(exchange)
        exchange.fields += fields({"Mcp-Session-Id": session.id})
        exchange.on_conclude = lambda code: session.release() if code else session.save()
        exchange.on_abandon = session.release
        return session

    def _find_session(self, admission: Admission, head: Head) -> HttpSession:
        _check_revision(head)
        if (session_id := head.headers.get("mcp-session-id")) is None:
            raise RpcError(
                INVALID_REQUEST,
                "Invalid request: send the Mcp-Session-Id header that `initialize` returns,"
                f" or a request of revision {STATELESS}.",
            )
        session = self._sessions.get(session_id)
        if session is None or not session.admits(admission):
            hint = "Send `initialize` without Mcp-Session-Id, to begin a new one."
            raise McpdError(Kind.SESSION_EXPIRED, "Session not found.", hint=hint)
        session.touch()
        return session

    def _make_room(self, asker: Principal) -> None:
        if self._gateway.draining:
            hint = "Try again once mcpd is back."
            raise McpdError(Kind.SERVER_UNAVAILABLE, "mcpd is shutting down.", hint=hint)
        if len(self._sessions) < self._limits.http_sessions:
            return
        sessions, now = self._sessions.values(), trio.current_time()
        payer = who_pays(Counter(it.account.principal for it in sessions), asker)
        if payer is None:
            raise McpdError(
                Kind.OVERLOADED,
                "mcpd has as many HTTP sessions as it may have.",
                hint="End some with DELETE, or raise `http_sessions` in [daemon.limits].",
            )
        own = (it for it in sessions if it.account.principal == payer)
        max(own, key=lambda it: (it.idle_for(now), not it.peer.requests)).end()


def check_form(head: Head) -> None:
    """What can be refused without waiting for the body."""
    headers = head.headers
    kinds = accepted(headers.get("accept", ""))
    if head.method == "POST":
        if media_type(headers.get("content-type", "")) != JSON:
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send `Content-Type: {JSON}`.")
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body uncompressed.")
        if not kinds:
            raise Refusal(HTTPStatus.NOT_ACCEPTABLE, f"Send `Accept: {JSON}, {EVENTS}`.")
    elif head.method not in ("GET", "DELETE"):
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "Use POST.", {"Allow": METHODS})
    elif "mcp-session-id" not in headers or headers.get("mcp-protocol-version") == STATELESS:
        why = f"Use POST or a websocket: {head.method} is for sessions, which `initialize` begins."
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, why, {"Allow": "POST"})
    elif head.method == "GET" and EVENTS not in kinds:
        raise Refusal(HTTPStatus.NOT_ACCEPTABLE, f"Send `Accept: {EVENTS}`.")


def _check_revision(head: Head) -> None:
    revision = head.headers.get("mcp-protocol-version")
    if revision is not None and revision not in HANDSHAKE_REVISIONS:
        raise unsupported_revision(revision)


def _has_envelope(message: Message, body: bytes) -> bool:
    return find_marker(body) is not None and VERSION in meta_of(message.params)
