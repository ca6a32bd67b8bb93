"""What a stateless request says about its sender, in `_meta`, in place of a handshake."""

import re
from typing import Any

from msgspec import Raw, Struct

from mcpd.protocol.errors import UNSUPPORTED_VERSION, RpcError, invalid_params
from mcpd.protocol.messages import ABSENT, Fields, encode, peek
from mcpd.protocol.revisions import IMPLEMENTATION, REVISIONS, SEVERITY, STATELESS

PREFIX = "io.modelcontextprotocol/"
VERSION = f"{PREFIX}protocolVersion"
CAPABILITIES = f"{PREFIX}clientCapabilities"
CLIENT_INFO = f"{PREFIX}clientInfo"
LOG_LEVEL = f"{PREFIX}logLevel"
SERVER_INFO = f"{PREFIX}serverInfo"
SUBSCRIPTION_ID = f"{PREFIX}subscriptionId"

MARKER = b"io.modelcontextprotocol"
"""A message without these bytes has no envelope, and needn't be opened to look for one."""
find_marker = re.compile(re.escape(MARKER.removeprefix(b"io"))).search
"""In a small message this is three times as quick as `in`. It stops at each dot, not at each i."""

_LARGEST_CAPABILITIES = 1 << 17
_KEYS = frozenset({VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL})
_IMPLEMENTATION = Raw(encode(IMPLEMENTATION))


class Envelope(Struct, frozen=True):
    capabilities: dict[str, Any]
    log_level: str | None = None
    client_info: Raw = ABSENT


def meta_of(params: Raw) -> Fields:
    return peek((peek(params, dict[str, Raw]) or {}).get("_meta", ABSENT), dict[str, Raw]) or {}


def claimed_revision(meta: Fields) -> str | None:
    return peek(meta.get(VERSION, ABSENT), str)


def read_envelope(meta: Fields, *, required: bool = False) -> Envelope | None:
    """Return a request's envelope if it has one, or raise the error that a bad one earns."""
    if not required and VERSION not in meta and CAPABILITIES not in meta:
        return None
    revision = claimed_revision(meta)
    if revision is None:
        raise _lacks(VERSION)
    if revision != STATELESS:
        raise unsupported_revision(revision)
    if len(meta.get(CAPABILITIES, ABSENT)) > _LARGEST_CAPABILITIES:
        raise invalid_params(f"`{CAPABILITIES}` is larger than {_LARGEST_CAPABILITIES:,} bytes")
    capabilities = peek(meta.get(CAPABILITIES, ABSENT), dict[str, Any])
    if capabilities is None:
        raise _lacks(CAPABILITIES)
    level = peek(meta.get(LOG_LEVEL, ABSENT), str)
    if level is not None and level not in SEVERITY:
        raise invalid_params(f"`{LOG_LEVEL}` is no log level")
    return Envelope(capabilities, level, meta.get(CLIENT_INFO, ABSENT))


def unsupported_revision(requested: str) -> RpcError:
    data = {"supported": REVISIONS[::-1], "requested": requested[:100]}
    return RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def reseal(meta: Fields, envelope: Envelope | None) -> Fields:
    """Replace a client's envelope, if any, by the one that the server should see, if any."""
    sealed = {key: value for key, value in meta.items() if key not in _KEYS}
    if envelope is not None:
        sealed[VERSION] = STATELESS
        sealed[CAPABILITIES] = envelope.capabilities
        sealed[CLIENT_INFO] = meta.get(CLIENT_INFO) or envelope.client_info or _IMPLEMENTATION
        if envelope.log_level is not None:
            sealed[LOG_LEVEL] = envelope.log_level
    return sealed


def tagged(params: object, subscription: object) -> Fields:
    """A notification's params as part of a subscription; with None, as part of none."""
    opened: Fields = peek(encode(params), dict[str, Raw]) or {}
    meta: Fields = peek(opened.pop("_meta", ABSENT), dict[str, Raw]) or {}
    meta.pop(SUBSCRIPTION_ID, None)
    if subscription is not None:
        meta[SUBSCRIPTION_ID] = subscription
    return opened | {"_meta": meta} if meta else opened


def _lacks(key: str) -> RpcError:
    return invalid_params(f"`_meta` needs a valid `{key}`")
