"""The HTTP headers in which a stateless request repeats parts of its body."""

import base64
import binascii
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from mcpd.protocol.errors import HEADER_MISMATCH, RpcError
from mcpd.protocol.messages import ABSENT, Fields, encode, peek

ANNOTATION = "x-mcp-header"

MOST_HEADERS = 100
LARGEST_DEFINITION = 1 << 18
"""Bytes, of a tool that has annotations to be looked for."""

ParamHeaders = dict[str, tuple[str, ...]]
"""For each header that a tool asks for, the path to its value in the arguments."""

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PLAIN = re.compile(r"(?:[\x21-\x7e](?:[\x20-\x7e]*[\x21-\x7e])?)?")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_INTEGER = re.compile(r"(-?\d+)(?:\.0+)?", re.ASCII)
_PRIMITIVES = ("string", "integer", "boolean")
_DATA_KEYWORDS = frozenset({"const", "default", "enum", "examples"})


class BadAnnotation(Exception):
    """A tool misuses `x-mcp-header`, so it can't be called over HTTP."""


def param_headers(definition: Raw) -> ParamHeaders:
    if ANNOTATION.encode() not in bytes(definition):
        return {}
    if len(definition) > LARGEST_DEFINITION:
        raise BadAnnotation(f"it is too large to be searched for {ANNOTATION}")
    schema = (peek(definition, dict[str, Any]) or {}).get("inputSchema")
    found: ParamHeaders = {}
    for path, node in _annotated(schema, ()):
        name = node[ANNOTATION]
        if not path:
            raise BadAnnotation(f"{ANNOTATION} may only be on a property reached by `properties`")
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise BadAnnotation(f"{name!r} can't be part of a header's name")
        if node.get("type") not in _PRIMITIVES:
            raise BadAnnotation(f"the value of {name!r} is no string, integer or boolean")
        header = f"Mcp-Param-{name}"
        if header.lower() in map(str.lower, found):
            raise BadAnnotation(f"{name!r} is used twice")
        if len(found) == MOST_HEADERS:
            raise BadAnnotation(f"it asks for more than {MOST_HEADERS} headers")
        found[header] = path
    return found


def mirror(method: str, params: Fields, wanted: ParamHeaders) -> dict[str, str]:
    """The headers to send with a request, but for the protocol version."""
    return {name: _encode(value) for name, value in _values(method, params, wanted).items()}


def check(headers: Mapping[str, str], method: str, params: Fields, wanted: ParamHeaders) -> None:
    """Raise unless `headers`, whose names are in lower case, agree with the body."""
    values = _values(method, params, wanted)
    for name in values.keys() | wanted.keys():
        sent, value = headers.get(name.lower()), values.get(name)
        if sent is None and value is not None:
            raise mismatch(f"the {name} header is missing")
        if sent is not None and (value is None or not _agrees(name, sent, value)):
            raise mismatch(f"the {name} header doesn't match the body")


def mismatch(why: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"Header mismatch: {why}.")


def _values(method: str, params: Fields, wanted: ParamHeaders) -> dict[str, str | int]:
    values: dict[str, str | int] = {"Mcp-Method": method}
    if (subject := peek(encode(params.get(_NAMED_BY.get(method, ""))), str)) is not None:
        values["Mcp-Name"] = subject
    if not wanted:
        return values
    for header, raw in _pick(params.get("arguments", ABSENT), wanted).items():
        is_primitive = bytes(memoryview(raw)[:1]) not in b"[{"
        match peek(raw, object) if is_primitive else None:
            case bool(flag):
                values[header] = "true" if flag else "false"
            case str(value) | int(value):
                values[header] = value
            case float(number):
                values[header] = int(number) if number.is_integer() else str(number)
    return values


def _pick(value: Raw, wanted: ParamHeaders) -> dict[str, Raw]:
    """The value at each path. It crosses an object once, and builds none of its other members."""
    picked = {header: value for header, path in wanted.items() if not path}
    keys = tuple(dict.fromkeys(path[0] for path in wanted.values() if path))
    if not keys:
        return picked
    for key, member in zip(keys, _members(value, keys), strict=False):
        within = {header: path[1:] for header, path in wanted.items() if path[:1] == (key,)}
        picked |= _pick(member, within)
    return picked


def _members(value: Raw, keys: tuple[str, ...]) -> tuple[Raw, ...]:
    try:
        return msgspec.structs.astuple(msgspec.json.decode(value, type=_shape_with(keys)))
    except msgspec.DecodeError:
        return ()
    except ValueError:  # no Struct can have a key with a quote or a backslash in it
        members = peek(value, dict[str, Raw]) or {}
        return tuple(members.get(key, ABSENT) for key in keys)


@lru_cache(maxsize=256)
def _shape_with(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    names = {f"member{n}": key for n, key in enumerate(keys)}
    return msgspec.defstruct("_Members", [(name, Raw, ABSENT) for name in names], rename=names)


def _encode(value: str | int) -> str:
    text = str(value)
    if _PLAIN.fullmatch(text) and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _agrees(name: str, sent: str, value: str | int) -> bool:
    if name != "Mcp-Method" and (encoded := _ENCODED.fullmatch(sent)):
        try:
            sent = base64.b64decode(encoded[1], validate=True).decode()
        except (binascii.Error, ValueError):
            return False
    elif not _PLAIN.fullmatch(sent.replace("\t", " ")):
        return False
    if isinstance(value, int) and (number := _INTEGER.fullmatch(sent)):
        sent = number[1]
    return sent == str(value)


def _annotated(
    node: Any, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Every annotated schema, with its path, or None if it isn't reached by `properties` alone."""
    if isinstance(node, list):
        for item in node:
            yield from _annotated(item, None)
    elif isinstance(node, dict):
        if ANNOTATION in node:
            yield path, node
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                for name, schema in value.items():
                    yield from _annotated(schema, None if path is None else (*path, name))
            elif keyword not in _DATA_KEYWORDS:
                yield from _annotated(value, None)
