"""One message a line. Lines end at LF alone, and are cut as bytes, before any decoding."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from mcpd.protocol.decoding import EDGE

# As numbers: to find bytes in bytes, `in` first raises and drops a TypeError.
_LF, _CR = b"\n\r"


class Oversized(Struct, frozen=True):
    """Stands for a line that was too long to keep."""

    size: int
    head: bytes
    tail: bytes


class LineFramer:
    """Cuts a byte stream into lines in linear time, however the reads fall."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._discarding = False
        self.buffered = 0
        """Bytes that it holds of an unfinished line."""

    def feed(self, data: bytes) -> Sequence[bytes | Oversized]:
        """Return the lines that `data` completes, without their ends. Blank ones are dropped."""
        ends = data.split(b"\n") if _LF in data else [data]
        rest = ends.pop()
        lines: Sequence[bytes | Oversized]
        if self._size or len(data) > self._limit:
            completed = map(self._complete, ends)
            lines = [
                it for it in completed if isinstance(it, Oversized) or (it and not it.isspace())
            ]
        else:
            lines = [*filter(bytes.strip, ends)]
        if rest:
            self._extend(rest)
        return lines

    def discard_line(self) -> None:
        """Keep only the two ends of the unfinished line, and report it as oversized."""
        if self._size:
            kept = b"".join(self._parts)
            self._parts = [kept if len(kept) <= 2 * EDGE else kept[:EDGE] + kept[-EDGE:]]
            self._discarding, self.buffered = True, 0

    def _extend(self, part: bytes) -> None:
        self._parts.append(part)
        self._size = self.buffered = self._size + len(part)
        if self._discarding or self._size > self._limit:
            self.discard_line()

    def _complete(self, end: bytes) -> bytes | Oversized:
        self._extend(end)
        kept = b"".join(self._parts)
        line = Oversized(self._size, kept[:EDGE], kept[-EDGE:]) if self._discarding else kept
        self._parts, self._size, self.buffered, self._discarding = [], 0, 0, False
        return line


def one_line(message: bytes) -> bytes:
    """In valid JSON a line break can only be white space, which `Raw` payloads keep."""
    if _LF in message or _CR in message:
        return message.replace(b"\n", b" ").replace(b"\r", b" ")
    return message


def join_lines(messages: Iterable[bytes]) -> bytes:
    return b"\n".join([*map(one_line, messages), b""])
