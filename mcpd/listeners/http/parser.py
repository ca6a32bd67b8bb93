"""From a connection's bytes to its requests. No I/O: httptools parses, and this file bounds it."""

from collections import deque
from http import HTTPStatus
from urllib.parse import parse_qsl, unquote

import httptools
from msgspec import Struct

from mcpd.listeners.http.messages import Head, Refusal

LARGEST_HEAD = 32 * 1024

Fields = list[tuple[bytes, bytes]]


class Arrival(Struct):
    """A request whose head is here, and whose body may still be on its way."""

    head: Head
    keep_alive: bool
    announced: int
    """Its Content-Length; 0 without one."""
    body: bytearray
    complete: bool = False


class _KnownHead(Struct):
    """A head that httptools has accepted, spelled out on both sides of its Content-Length's value.

    httptools calls back for each field, which costs a tenth of a call, and a client's heads mostly
    differ in their lengths alone. The same bytes with another length can only mean the same.
    """

    head: Head
    before: bytes
    after: bytes

    def read(self, data: bytes) -> Arrival | None:
        """The request, if `data` is one with this head, whole and with nothing after it."""
        if not data.startswith(self.before):
            return None
        length, found, body = data[len(self.before) :].partition(self.after)
        if not found or length != b"%d" % len(body):
            return None
        return Arrival(self.head, True, len(body), bytearray(body), True)


class RequestParser:
    def __init__(self) -> None:
        self.arrivals: deque[Arrival] = deque()
        self.fault: Refusal | None = None
        """Why nothing can follow the requests that have arrived."""
        self.replay = b""
        """A websocket's opening bytes, for its library to read again."""
        self.midway = False
        """Whether part of a request has arrived."""
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._fields: Fields = []
        self._length = b"0"
        self._last: tuple[tuple[bytes, bytes, Fields], Head] | None = None
        self._length_field: tuple[int, bytes] | None = None
        """Its place among the other fields, and its name as written."""
        self._known: _KnownHead | None = None
        self._current: Arrival | None = None
        self._without_progress = 0

    def feed(self, data: bytes) -> None:
        if self._known is not None and not self.midway and self.fault is None:
            arrival = self._known.read(data)
            if arrival is not None:
                return self.arrivals.append(arrival)
        while data and self.fault is None:
            data = self._feed(data)
        # httptools keeps an unfinished field to itself, whether in a head or in a trailer.
        if self._without_progress > LARGEST_HEAD:
            self.fault = _head_too_large()

    def _feed(self, data: bytes) -> bytes:
        self._without_progress += len(data)
        self.midway = True  # even for blank lines, or they could hold a connection for good
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as problem:
            self.fault = self.fault or Refusal(
                HTTPStatus.BAD_REQUEST, f"Malformed HTTP: {problem}."
            )
        return b""

    def _upgrade(self, rest: bytes) -> bytes:
        """Return what must be parsed again.

        Java and `curl --http2` offer an upgrade to h2c with an ordinary request, whose body
        httptools then skips. The offer is declined by parsing the request without it.
        """
        assert self._last is not None
        (method, target, fields), head = self._last
        if head.upgrade or "upgrade" not in head.headers:
            self.replay = _spell(method, target, fields) + rest
            self.fault = Refusal(HTTPStatus.BAD_REQUEST, "mcpd upgrades only to a websocket.")
            return b""
        declined = self.arrivals.pop()
        kept = [field for field in fields if field[0].lower() != b"upgrade"]
        if declined.announced:
            kept.append((b"Content-Length", b"%d" % declined.announced))
        if not declined.keep_alive:  # as in HTTP/1.0, which is spelled again as 1.1
            kept.append((b"Connection", b"close"))
        self._parser = httptools.HttpRequestParser(self)
        return _spell(method, target, kept) + rest

    def on_message_begin(self) -> None:
        self.midway = True

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) == 14 and name.lower() == b"content-length":
            self._length, self._length_field = value, (len(self._fields), name)
        else:
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        written = parser.get_method(), self._target, self._fields
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        if self._last is None or self._last[0] != written:
            if len(_spell(*written)) > LARGEST_HEAD:
                self.fault = _head_too_large()
                raise self.fault
            self._last, self._known = (written, _read_head(*written)), None
        elif not keep_alive or parser.should_upgrade():
            self._known = None
        elif self._known is None and self._length_field is not None:
            self._known = _know(self._last[1], *written, *self._length_field)
        self._current = Arrival(self._last[1], keep_alive, int(self._length), bytearray())
        self.arrivals.append(self._current)
        self._target, self._fields, self._without_progress = b"", [], 0

    def on_body(self, part: bytes) -> None:
        assert self._current is not None
        self._current.body += part
        self._without_progress = 0

    def on_message_complete(self) -> None:
        assert self._current is not None
        self._current.complete = True
        self._current, self._fields, self._length, self._without_progress = None, [], b"0", 0
        self._length_field, self.midway = None, False


def _read_head(method: bytes, target: bytes, fields: Fields) -> Head:
    headers: dict[str, str] = {}
    for name, value in fields:
        key, text = name.decode("latin-1").lower(), value.decode("latin-1").strip(" \t")
        headers[key] = f"{headers[key]}, {text}" if key in headers else text
    path, _, query = target.decode("latin-1").partition("?")
    upgrade = headers.get("upgrade", "").lower() == "websocket"
    return Head(method.decode(), unquote(path), dict(parse_qsl(query)), headers, upgrade)


def _know(
    head: Head, method: bytes, target: bytes, fields: Fields, place: int, name: bytes
) -> _KnownHead:
    gap = b"\0"  # which httptools allows nowhere in a head
    spelled = _spell(method, target, [*fields[:place], (name, gap), *fields[place:]])
    return _KnownHead(head, *spelled.split(gap))


def _spell(method: bytes, target: bytes, fields: Fields) -> bytes:
    return b"\r\n".join([b"%b %b HTTP/1.1" % (method, target), *map(b": ".join, fields), b"", b""])


def _head_too_large() -> Refusal:
    why = f"The request head is larger than {LARGEST_HEAD:,} bytes."
    return Refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, why)
