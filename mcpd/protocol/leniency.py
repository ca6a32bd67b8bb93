"""Reading a tool's input schema as its server means it.

Schemas are generated from the types that a server parses arguments into, and generators slip in
two ways. They describe the *parsed* value, in which a property with a default is always there,
and so call it required. And they say that null is allowed as OpenAPI does, with `nullable`, or
only by making null the default. The server takes such arguments, so a check must too.
"""

import re
from functools import cached_property
from typing import Any

from msgspec import Raw

from mcpd.protocol.messages import encode, peek
from mcpd.protocol.schema_weight import pointed_at
from mcpd.protocol.schemas import Mismatch, Schema, UnusableSchema

_CONCERNED = re.compile(r'"(?:default|nullable)"')
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
"""Not `if` or `not`, under which asking for less would refuse more."""


class InputSchema(Schema):
    """Takes what fits the schema either as it is written or as it is meant."""

    def _upheld(self, problems: list[Mismatch], value: Raw, *, final: bool) -> list[Mismatch]:
        return problems if self._as_meant is None else self._as_meant.problems(value, final=final)

    @cached_property
    def _as_meant(self) -> Schema | None:
        if not _CONCERNED.search(self._source):
            return None
        document = peek(self._source.encode(), dict[str, Any])
        if document is None:
            return None
        try:
            _relax(document, document)
            return Schema(Raw(encode(document)))
        except (RecursionError, UnusableSchema):
            return None


def _relax(node: Any, root: dict[str, Any]) -> None:
    if isinstance(node, list):
        for item in node:
            _relax(item, root)
    if not isinstance(node, dict):
        return
    _allow_null(node)
    _excuse_defaults(node, root)
    for keyword in _SCHEMAS:
        _relax(node.get(keyword), root)
    for keyword in _SCHEMAS_BY_NAME:
        if isinstance(node.get(keyword), dict):
            _relax(list(node[keyword].values()), root)


def _allow_null(node: dict[str, Any]) -> None:
    defaults_to_null = "default" in node and node["default"] is None
    if node.get("nullable") is not True and not defaults_to_null:
        return
    if isinstance(node.get("type"), str) and node["type"] != "null":
        node["type"] = [node["type"], "null"]
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"].append(None)


def _excuse_defaults(node: dict[str, Any], root: dict[str, Any]) -> None:
    required, properties = node.get("required"), node.get("properties")
    if isinstance(required, list) and isinstance(properties, dict):
        defaulted = {name for name, schema in properties.items() if _has_default(schema, root)}
        node["required"] = [name for name in required if str(name) not in defaulted]
        if not node["required"]:
            del node["required"]  # draft 4 forbids an empty list


def _has_default(schema: Any, root: dict[str, Any]) -> bool:
    if not isinstance(schema, dict):
        return False
    target = pointed_at(root, str(schema["$ref"]).removeprefix("#")) if "$ref" in schema else None
    return "default" in schema or (isinstance(target, dict) and "default" in target)
