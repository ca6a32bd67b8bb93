"""From a client's bytes to a well-formed message, or to the error that it has earned."""

from msgspec import UNSET, Raw, Struct

from mcpd.config.settings import Limits
from mcpd.protocol import decoding, scanning
from mcpd.protocol.envelope import MARKER, Envelope, meta_of, read_envelope
from mcpd.protocol.errors import INVALID_REQUEST, PARSE_ERROR, Kind, McpdError, RpcError
from mcpd.protocol.framing import Oversized
from mcpd.protocol.messages import Message, RequestId, peek
from mcpd.protocol.steps import Steps, finish

_VERSION = Raw(b'"2.0"')


class _RequestIdOnly(Struct):
    id: RequestId | None = None


class Malformed(Exception):
    def __init__(self, error: RpcError, message: Message | _RequestIdOnly | None = None) -> None:
        super().__init__(error.message)
        self.error = error
        self.id: RequestId | None = None
        if message is not None and message.id is not UNSET:
            self.id = message.id


def read_message(frame: bytes | Oversized, limits: Limits) -> Message:
    if not isinstance(frame, bytes):
        raise Malformed(too_large(limits), decoding.salvage(frame.head, frame.tail))
    if len(frame) > limits.message_size:
        raise Malformed(too_large(limits), decoding.salvage(frame, frame))
    try:
        message = decoding.decode(frame, limits.nesting)
    except decoding.Undecodable as problem:
        return finish(_recover(problem, frame, limits))
    return _well_formed(message)


def read_in_steps(frame: bytes, limits: Limits) -> Steps[Message]:
    if len(frame) > limits.message_size:
        raise Malformed(too_large(limits), decoding.salvage(frame, frame))
    try:
        message = yield from decoding.decode_in_steps(frame, limits.nesting, limits.message_values)
    except decoding.Undecodable as problem:
        yield
        return (yield from _recover(problem, frame, limits))
    return _well_formed(message)


def _well_formed(message: Message) -> Message:
    if message.jsonrpc != _VERSION and peek(message.jsonrpc, str) != "2.0":
        raise _invalid('`jsonrpc` must be "2.0"', message)
    if message.method is None and not (message.result or message.error):
        raise _invalid("`method` is missing", message)
    if message.method is not None and message.id is None:
        raise _invalid("`id` must be a string or a number")
    return message


def open_envelope(message: Message, *, required: bool = False) -> Envelope | None:
    if message.method is None or message.id is UNSET:
        return None
    try:
        return read_envelope(meta_of(message.params), required=required)
    except RpcError as error:
        raise Malformed(error, message) from None


def envelope_in_steps(message: Message, frame: bytes) -> Steps[Envelope | None]:
    envelope = open_envelope(message) if MARKER in frame else None
    yield
    return envelope


def too_large(limits: Limits) -> McpdError:
    return McpdError(
        Kind.TOO_LARGE,
        f"The message is larger than the limit of {limits.message_size:,} bytes.",
        hint="Send less, or raise `message_size` in [daemon.limits].",
    )


def _recover(problem: decoding.Undecodable, frame: bytes, limits: Limits) -> Steps[Message]:
    """Half a surrogate pair is mended. Any other flaw is the sender's to mend."""
    match problem:
        case decoding.TooComplex():
            remedy = f", or raise `{problem.setting}` in [daemon.limits]" if problem.setting else ""
            hint = f"Send a simpler value{remedy}."
            error = McpdError(Kind.TOO_LARGE, f"The message {problem}.", hint=hint)
            raise Malformed(error, decoding.salvage(frame, frame))
        case decoding.Batch():
            raise _invalid(str(problem))
        case decoding.NotAMessage():
            raise _invalid(str(problem), peek(frame, _RequestIdOnly))
    mended = yield from scanning.mend_surrogates(frame)
    if mended != frame:
        yield
        return (yield from read_in_steps(mended, limits))
    # Where only a value is amiss, such as NaN, the sender can be told which request failed.
    repaired = yield from scanning.repair(frame)
    yield
    raise Malformed(
        RpcError(PARSE_ERROR, f"Parse error: {problem}."), peek(repaired, _RequestIdOnly)
    )


def _invalid(why: str, message: Message | _RequestIdOnly | None = None) -> Malformed:
    return Malformed(RpcError(INVALID_REQUEST, f"Invalid request: {why}."), message)
