"""The one place where known secrets are taken out of text.

The search takes time for each character, and much more where the text is thick with secrets or with
their first letters. `text`, `value` and `raw` do all of it at once, so they are for input of a
known size. For what another party may make as long as it likes there are `beginning`, which reads
no more than it shows, `remark`, which gives up after a set time, and `raw_in_steps`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from mcpd.protocol import scanning
from mcpd.protocol.messages import encode, peek
from mcpd.protocol.steps import Steps, finish, within
from mcpd.telemetry.spellings import SHORTEST_SECRET, Index, Span, spell

__all__ = ["GENERATIONS", "MASK", "SHORTEST_SECRET", "Redactor"]

MASK = "[redacted]"
GENERATIONS = 8
"""How many versions of a renewed secret are known, the current one included."""
REMARK_SECONDS = 0.05
LONGEST_REMARK = 8 << 20
LARGEST_RECORDED = 64 * 1024
CUT = "… [cut short by mcpd]"

_PLACES_PER_STEP = 2048
_KEPT_OF_A_MEMBER = 2000
_KEPT_MEMBERS = 8
_MOST_TELLING = frozenset({"code", "message", "level", "data", "kind", "outcome"})
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_HALF_AN_ESCAPE = re.compile(r"(?:\\u[dD][89abAB]..)?\\(?:u.{0,3})?\Z")


class Redactor:
    """The daemon has one, and lends one to each tenant session and each server process.

    A loan masks the daemon's secrets and its own, but no other loan's. The daemon's masks them
    all, until it reclaims a loan and so forgets that loan's secrets.
    """

    def __init__(self, lender: "Redactor | None" = None) -> None:
        self._own = Index()
        self._others = lender._own if lender else Index()
        """For the daemon's, the secrets of all its loans. For a loan, the daemon's."""
        self._pool: Index | None = None
        """While this is on loan, where its lender looks for its secrets."""
        self.harmless: set[str | None] = lender.harmless if lender else set()
        """A memo of texts that hold no secret, and None. A newly learned secret empties it."""
        self._lasting: set[str] = set()
        self._generations: dict[str, list[frozenset[str]]] = {}
        self._claims: Counter[str] = Counter()

    @property
    def longest(self) -> int:
        return max(self._own.longest, self._others.longest)

    def add(self, secrets: Iterable[str]) -> None:
        new = set(secrets) - self._lasting
        self._lasting |= new
        self._claim(new)

    def renew(self, subject: str, secrets: Iterable[str]) -> None:
        """Learn the latest secrets of `subject`, and forget those of long before."""
        latest, generations = frozenset(secrets), self._generations.setdefault(subject, [])
        if latest in generations:
            generations.remove(latest)
        else:
            self._claim(latest)
        generations.append(latest)
        if len(generations) > GENERATIONS:
            self._release(generations.pop(0))

    def forget(self, subject: str) -> None:
        """Drop all that `renew` has learnt of `subject`."""
        for generation in self._generations.pop(subject, ()):
            self._release(generation)

    def lend(self) -> "Redactor":
        loan = Redactor(self)
        loan._pool = self._others
        return loan

    def reclaim(self, loan: "Redactor") -> None:
        if loan._pool is self._others:
            self._others.remove(loan._own)
            loan._pool = None

    def text(self, text: str) -> str:
        if len(text) > _PLACES_PER_STEP:
            return finish(self._text_in_steps(text))
        spans = self._find(text)
        return _masked(text, spans) if spans else text

    def beginning(self, text: str, length: int) -> str:
        """At most `length` characters of the redacted text, and an ellipsis if there was more."""
        if len(text) > 2 * length:
            return self.excerpt(text[: 2 * length])[:length] + "…"
        # Cut afterwards: half a secret would no longer be recognised.
        redacted = self.text(text)
        return redacted if len(redacted) <= length else redacted[:length] + "…"

    def excerpt(self, text: str, *, cut_front: bool = False) -> str:
        """Redact text that may stop in the middle of a secret, or with `cut_front` begin in one."""
        spans = self._find(text)
        spans += [*self._own.find_unfinished(text), *self._others.find_unfinished(text)]
        # Each line of a secret is a spelling too, so only the first line is in doubt.
        doubtful = min(self.longest, len(text.partition("\n")[0])) if cut_front else 0
        return _masked(text, spans, doubtful)

    def value(self, value: Any) -> Any:
        """Redact every string in a JSON value."""
        match value:
            case str():
                return self.text(value)
            case Raw():
                return self.raw(value)
            case dict():
                return {self.text(key): self.value(item) for key, item in value.items()}
            case list() | tuple():
                return [self.value(item) for item in value]
            case _:
                return value

    def raw(self, payload: Raw) -> Raw:
        """Redact encoded JSON. A payload with no secret in it stays as it is, byte for byte."""
        return finish(self.raw_in_steps(payload))

    def raw_in_steps(self, payload: Raw) -> Steps[Raw]:
        if not (yield from self._may_hold_a_secret(payload)):
            return payload
        view, redacted, position = memoryview(payload), bytearray(), 0
        for string in _STRING.finditer(view):
            text = msgspec.json.decode(string[0])
            masked = yield from self._text_in_steps(text)
            if masked is not text:
                redacted += view[position : string.start()]
                redacted += encode(masked)
                position = string.end()
        return Raw(b"".join((redacted, view[position:]))) if position else payload

    def remark(self, payload: Raw) -> Raw:
        """Redact an error object or a log message. If that takes too long, cut it short."""
        if len(payload) <= _PLACES_PER_STEP:
            return self.raw(payload)
        if len(payload) <= LONGEST_REMARK:
            redacted = within(REMARK_SECONDS, self.raw_in_steps(payload))
            if redacted is not None:
                return redacted
        return Raw(encode(self._abridged(payload, depth=2)))

    def for_record(self, payload: Raw | bytes) -> str:
        """Redacted JSON. What is large, or isn't JSON, becomes a string with its beginning."""
        if len(payload) <= LARGEST_RECORDED and peek(payload, Raw) is not None:
            with suppress(ValueError):  # such as half a surrogate pair
                return bytes(self.raw(Raw(payload))).decode()
        return self.opening(payload)

    def opening(self, payload: Raw | bytes) -> str:
        """A JSON string with the redacted beginning of what need not be whole, or JSON."""
        text = bytes(memoryview(payload)[: 4 * _KEPT_OF_A_MEMBER]).decode(errors="ignore")
        # Both before and after, since a backslash may be an escape's or a secret's own.
        plain = _ESCAPES.sub(_unescape, self.text(_HALF_AN_ESCAPE.sub("", text)))
        is_whole = len(payload) <= _KEPT_OF_A_MEMBER
        shown = self.text(plain) if is_whole else self.excerpt(plain)[:_KEPT_OF_A_MEMBER] + CUT
        return encode(shown).decode()

    def _abridged(self, member: Raw, depth: int) -> object:
        if len(member) <= _KEPT_OF_A_MEMBER:
            return self.raw(member)
        inner = peek(member, dict[str, Raw]) if depth else None
        if inner is not None:
            names = sorted(inner, key=lambda name: name not in _MOST_TELLING)[:_KEPT_MEMBERS]
            return {
                self.beginning(name, _KEPT_OF_A_MEMBER): self._abridged(inner[name], depth - 1)
                for name in names
            }
        text = next(scanning.unescaped(member)).removeprefix('"')
        return self.excerpt(text[:_KEPT_OF_A_MEMBER]) + CUT

    def _may_hold_a_secret(self, payload: Raw) -> Steps[bool]:
        """One search of all the JSON is many times faster than one of each string."""
        overlap, text = self.longest, ""
        for window in scanning.unescaped(payload) if overlap else ():
            text = text[-overlap:] + window
            for first in range(0, len(text), _PLACES_PER_STEP):
                if self._find(text, first, first + _PLACES_PER_STEP):
                    return True
                yield
        return False

    def _text_in_steps(self, text: str) -> Steps[str]:
        pieces: list[str] = []
        position = 0
        for first in range(0, len(text) or 1, _PLACES_PER_STEP):
            spans = self._find(text, first, first + _PLACES_PER_STEP)
            position = _mask_onto(pieces, text, spans, position)
            yield
        return "".join([*pieces, text[position:]]) if pieces else text

    def _find(self, text: str, first: int = 0, last: int | None = None) -> list[Span]:
        if len(text) < SHORTEST_SECRET:
            return []
        last = len(text) if last is None else last
        return [*self._own.find(text, first, last), *self._others.find(text, first, last)]

    def _claim(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._claims[secret] += 1
            if self._claims[secret] == 1:
                self.harmless.clear()
                self._own.add(spellings := spell(secret))
                if self._pool is not None:
                    self._pool.add(spellings)

    def _release(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._claims[secret] -= 1
            if not self._claims[secret]:
                del self._claims[secret]
                self._own.remove(spellings := spell(secret))
                if self._pool is not None:
                    self._pool.remove(spellings)


def _unescape(escapes: re.Match[str]) -> str:
    text: str = json.loads(f'"{escapes[0]}"')
    return text.encode(errors="ignore").decode()


def _masked(text: str, spans: list[Span], position: int = 0) -> str:
    """`text` from `position` on, with one mask for each run of spans that overlap."""
    pieces: list[str] = []
    position = _mask_onto(pieces, text, spans, position)
    return "".join([*pieces, text[position:]])


def _mask_onto(pieces: list[str], text: str, spans: list[Span], position: int) -> int:
    """Add to `pieces` all up to the end of the last span, and return where that is."""
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return position
