"""Measuring and mending JSON text without building its values, one window at a time.

A parser can't be interrupted, and builds an object for every value. These scans work on windows
small enough to take a few milliseconds whatever is in them. All that crosses from one window to the
next is the depth and whether a string is open, because no window ends within an escape or a
character.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

import msgspec
from msgspec import Raw, Struct

from mcpd.protocol.messages import peek
from mcpd.protocol.steps import Steps

WINDOW = 1 << 16

_WHOLE_ESCAPES = re.compile(
    rb"(?:[^\\]++"
    rb"|\\u[dD][89abAB][0-9a-fA-F]{2}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?=.{6}))"
    rb"|\\u(?![dD][89abAB])[0-9a-fA-F]{4}"
    rb"|\\u(?![0-9a-fA-F]{4})(?=.{4})"
    rb"|\\[^u])*+",
    re.DOTALL,
)
_LONGEST_TOKEN = len(rb"\ud83d\ude00")
_NEAR = 2 * _LONGEST_TOKEN
_UNFINISHED_WORD = re.compile(rb"(?:-?I(?:n(?:f(?:i(?:n(?:it?)?)?)?)?)?|-|Na?)\Z")
_SURROGATES = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
    rb"|\\\\"
)
_NOT_A_NUMBER = re.compile(
    rb'(NaN|-?Infinity)|(?:[^"NI-]++|-(?!Infinity)|"[^"\\]*+(?:\\.[^"\\]*+)*+"?)++', re.DOTALL
)
_BOM = b"\xef\xbb\xbf"
_BLANKS = bytes.maketrans(b"\t\n\r", b"   ")
_LEVELS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


class Extent(Struct, frozen=True):
    depth: int
    values: int
    """An empty array or object counts twice."""


def windows(text: bytes | Raw) -> Iterator[bytes]:
    """The text in pieces that part no character, escape, surrogate pair, NaN or Infinity."""
    view, start = memoryview(text), 0
    while len(view) - start > WINDOW:
        size = WINDOW
        while size > WINDOW - 3 and 0x80 <= view[start + size] < 0xC0:
            size -= 1
        window = bytes(view[start : start + size])
        word = _UNFINISHED_WORD.search(window, size - _LONGEST_TOKEN)
        if word:
            window = window[: word.start()]
        if b"\\" in window[-_LONGEST_TOKEN:]:
            near = len(window) - _NEAR  # no escape is open there if none begins just before
            is_clear = near > _LONGEST_TOKEN and b"\\" not in window[near - _LONGEST_TOKEN : near]
            whole = _WHOLE_ESCAPES.match(window, near if is_clear else 0)
            assert whole is not None
            window = window[: whole.end()]
        yield window
        start += len(window)
    yield bytes(view[start:])


def outside_strings(text: bytes | Raw, ignored: bytes) -> Iterator[bytes]:
    """For each window, what is in no string, less the `ignored` bytes."""
    quotes = 0
    for window in windows(text):
        if quotes % 2 and _stays_in_string(window):
            yield b""
            continue
        pieces = _unquoted(window).translate(None, ignored).replace(b'""', b"").split(b'"')
        yield b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1


def measure(text: bytes | Raw, most: Extent | None = None) -> Steps[Extent]:
    """How deep the text is, and how many values it holds. It stops once either is past `most`."""
    depth, deepest, values = 0, 0, 1
    for structure in outside_strings(text, _NOT_STRUCTURE):
        levels = structure.translate(_LEVELS, b",")
        opened = levels.count(1)
        reached = max(accumulate(memoryview(levels).cast("b"), initial=depth))
        deepest = max(deepest, reached)
        depth += 2 * opened - len(levels)
        values += opened + len(structure) - len(levels)
        if most is not None and (deepest > most.depth or values > most.values):
            break
        yield
    return Extent(deepest, values)


def is_utf8(text: bytes) -> Steps[bool]:
    if text.isascii():
        return True
    for window in windows(text):
        try:
            window.decode()
        except UnicodeDecodeError:
            return False
        yield
    return True


def mend_surrogates(text: bytes) -> Steps[bytes]:
    """Replace escapes for half a character, as JavaScript writes when it cuts a string."""
    mended = []
    for window in windows(text):
        mended.append(_replace_flaws(_SURROGATES, rb"\ufffd", window))
        yield
    return b"".join(mended)


def repair(text: bytes) -> Steps[bytes]:
    """Mend what sloppy encoders write: broken text becomes U+FFFD, NaN and Infinity null."""
    mended, quotes = [], 0
    for window in windows(text.removeprefix(_BOM)):
        piece = _replace_flaws(_SURROGATES, rb"\ufffd", window.decode(errors="replace").encode())
        if b"NaN" in piece or b"Infinity" in piece:
            reopened = b'"' * (quotes % 2)
            piece = _replace_flaws(_NOT_A_NUMBER, b"null", reopened + piece)[len(reopened) :]
        mended.append(piece)
        quotes += _unquoted(piece).count(b'"')
        yield
    return b"".join(mended)


def unescaped(text: bytes | Raw) -> Iterator[str]:
    """For each window of valid JSON, its text with the escapes in its strings resolved."""
    for window in windows(text):
        if b"\\" in window:
            # Made into one string, so that the parser does the work.
            plain = window.replace(b"\\\\", rb"\u005c").replace(b'\\"', b'"').translate(_BLANKS)
            yield msgspec.json.decode(b'"%b"' % plain.replace(b'"', b'\\"'))
        else:
            yield window.decode()


def _stays_in_string(window: bytes) -> bool:
    """Most of a large message is one long text, which a parser crosses fastest."""
    return b'"' not in window or peek(b'"%b"' % window, Raw) is not None


def _unquoted(window: bytes) -> bytes:
    """Blank the escaped quotes, so that each one left opens or closes a string."""
    return window.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in window else window


def _replace_flaws(pattern: re.Pattern[bytes], replacement: bytes, window: bytes) -> bytes:
    """A flaw is the pattern's group. Its other matches only step over what looks like one."""
    return pattern.sub(lambda match: replacement if match.lastindex else match[0], window)
