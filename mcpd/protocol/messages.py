"""JSON-RPC messages. Payloads stay `Raw`, so what mcpd doesn't read it can't change."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from mcpd.protocol.errors import RpcError, invalid_params

T = TypeVar("T")

RequestId = int | float | str
Fields = dict[str, Any]
"""A JSON object opened one level deep: values are `Raw` unless mcpd has put its own there."""

ABSENT = Raw()
NULL = Raw(b"null")
EMPTY = Raw(b"{}")

LONGEST_NAME = 1 << 16
"""Bytes in the name of a tool or a prompt, or in a URI."""

_encode = msgspec.json.Encoder().encode
_decode_fields = msgspec.json.Decoder(dict[str, Raw] | None).decode
_decode_text = msgspec.json.Decoder(str).decode


class _Decoders(dict[object, Callable[[Raw | bytes], Any]]):
    """`msgspec.json.decode` would analyse its type anew for every payload."""

    def __missing__(self, shape: Any) -> Callable[[Raw | bytes], Any]:
        return self.setdefault(shape, msgspec.json.Decoder(shape).decode)


_decoders = _Decoders()


class Message(Struct, gc=False):
    """Any incoming message: a request, a notification or a reply."""

    jsonrpc: Raw = ABSENT
    id: RequestId | UnsetType | None = UNSET
    method: str | None = None
    params: Raw = ABSENT
    result: Raw = ABSENT
    error: Raw = ABSENT


class Reply(Struct, gc=False):
    """A peer's answer. Exactly one of the two fields is present."""

    result: Raw = ABSENT
    error: Raw = ABSENT

    def unwrap(self) -> Raw:
        """Return the result, or raise the peer's error."""
        if self.error:
            raise self.as_error()
        return self.result

    def as_error(self) -> RpcError:
        error = msgspec.json.decode(self.error, type=_ErrorObject)
        return RpcError(error.code, error.message, error.data or None)


class Cancellation(Struct, rename="camel"):
    """The params of `notifications/cancelled`."""

    request_id: RequestId


class _ErrorObject(Struct):
    code: int
    message: str
    data: Raw = ABSENT


class _Outgoing(Struct, gc=False, omit_defaults=True):
    jsonrpc: str
    id: RequestId | UnsetType | None = UNSET
    method: str | UnsetType = UNSET
    params: Any = None
    error: Any = UNSET


class _Success(Struct, gc=False):
    jsonrpc: str
    id: RequestId
    result: Any


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a path or a variable that isn't UTF-8
        return _encode(_encodable(value))


def _encodable(value: Any) -> Any:
    match value:
        case str():
            return value.encode(errors="replace").decode()
        case dict():
            return {_encodable(key): _encodable(item) for key, item in value.items()}
        case list() | tuple():
            return [_encodable(item) for item in value]
        case Struct():
            return msgspec.structs.replace(value, **_encodable(msgspec.structs.asdict(value)))
        case _:
            return value


def request(request_id: RequestId, method: str, params: object = None) -> bytes:
    return encode(_Outgoing("2.0", request_id, method, params))


def notification(method: str, params: object = None) -> bytes:
    return encode(_Outgoing("2.0", UNSET, method, params))


def result(request_id: RequestId, value: object) -> bytes:
    return encode(_Success("2.0", request_id, value))


def error(request_id: RequestId | None, value: object) -> bytes:
    return encode(_Outgoing("2.0", request_id, error=value))


def as_reply(message: Message) -> Reply | None:
    """The answer in `message`, or None if it holds none that makes sense.

    Some peers write both members and set the unused one to null, which is harmless.
    """
    result, error = message.result, message.error
    if not error or error == NULL:
        return Reply(EMPTY if result == NULL else result) if result else None
    if (result and result != NULL) or peek(error, _ErrorObject) is None:
        return None
    return Reply(error=error)


def fields(payload: Raw, what: str = "params") -> Fields:
    """Open a JSON object one level deep. An absent or null one is empty."""
    try:
        return (_decode_fields(payload) or {}) if payload else {}
    except msgspec.ValidationError:
        raise invalid_params(f"{what} must be an object") from None


def parse(payload: Raw, shape: type[T]) -> T:
    """Read a request's params as `shape`, or raise the error that its sender should get."""
    try:
        return msgspec.json.decode(payload if payload and payload != NULL else EMPTY, type=shape)
    except msgspec.ValidationError as problem:
        raise invalid_params(str(problem)) from None


def peek(payload: Raw | bytes, shape: type[T]) -> T | None:
    """Read another party's payload as `shape`, or return None if it is something else."""
    try:
        value: T = _decoders[shape](payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return value


def text_field(params: Fields, key: str) -> str:
    try:
        if len(params[key]) > LONGEST_NAME:
            raise invalid_params(f"`{key}` is longer than {LONGEST_NAME:,} bytes")
        return _decode_text(params[key])
    except (KeyError, msgspec.DecodeError):
        raise invalid_params(f"`{key}` must be a string") from None
