"""How much a JSON Schema can ask of the validator for each value that it is given."""

import math
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ON_THE_VALUE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else"})
_ON_THE_VALUE_BY_NAME = frozenset({"dependentSchemas", "dependencies"})
_ON_ANY_MEMBER = frozenset({"contains", "propertyNames"})
_ON_ONE_MEMBER = frozenset(
    {"items", "prefixItems", "additionalItems", "additionalProperties"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_NEGATING = frozenset({"not", "if", "oneOf", "maxContains"})
_OVERLAPPING = frozenset({"allOf", "if", "patternProperties", *_ON_THE_VALUE_BY_NAME})
_SILENT = frozenset(
    {"title", "description", "default", "examples", "format", "properties", "items", "$schema"}
)
"""The common keywords that make no error of their own."""
_EXTRA_WORK = {"pattern": 15, "uniqueItems": 8, "multipleOf": 8}
_OPTIONS_PER_ERROR = 50
"""Copying this many of an `enum`'s options into an error takes as long as making the error."""

_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
_REPEAT = re.compile(r"(\d{1,9}),?\}")
_MATCHING_STEPS = 5_000_000


class Weight(NamedTuple):
    """The most that any one value, at any depth, can cost."""

    work: int
    """In subschemas that are applied to it."""
    errors: int


def longest_subject(pattern: str) -> int:
    """The length of the longest string that `pattern` matches or rejects in good time.

    Look-around and back-references start over at each character. Without them the time is linear,
    but at worst each character visits every state of the pattern, with its repeats written out.
    """
    if _BACKTRACKS.search(pattern):
        return math.isqrt(_MATCHING_STEPS)
    states = 1 + len(pattern) + sum(map(int, _REPEAT.findall(pattern)))
    return _MATCHING_STEPS // states


class SchemaProfile:
    """Weighs a schema with its references written out. A cycle counts once, as the validator
    remembers what it has found out about a value on the way round.
    """

    def __init__(self, root: Any) -> None:
        self.patterns: set[str] = set()
        self.key_patterns: set[str] = set()
        self.recurs = False
        self.overlaps = False
        """Whether two subschemas may both have to hold for one value."""
        self._keywords: set[str] = set()
        self._root = root
        self._named: dict[str, Any] = {}
        self._followed: dict[str, Weight | None] = {}
        self._index([root])
        self.weight = self._weigh(root)
        self.overlaps |= not self._keywords.isdisjoint(_OVERLAPPING)
        self.branches = self.overlaps or not self._keywords.isdisjoint(_ON_THE_VALUE)
        self.negates = not self._keywords.isdisjoint(_NEGATING)
        self.divides = "multipleOf" in self._keywords
        self.compares = "uniqueItems" in self._keywords
        self.arithmetic_uses = max(1, self.weight.work // (1 + _EXTRA_WORK["multipleOf"]))
        """How often either may be applied to one value, or other checks that cost as much."""

    def _weigh(self, node: Any) -> Weight:
        if not isinstance(node, dict):
            return Weight(1, 1)
        self._keywords.update(node)
        if isinstance(node.get("pattern"), str):
            self.patterns.add(node["pattern"])
        together: list[Weight] = []
        apart = [_own_weight(node)]
        for keyword, value in node.items():
            if keyword in _REFERENCES and isinstance(value, str):
                together.append(self._follow(value))
            elif keyword in _ON_THE_VALUE or keyword in _ON_ANY_MEMBER:
                together += map(self._weigh, _listed(value))
            elif keyword in _ON_ONE_MEMBER:
                apart += map(self._weigh, _listed(value))
            elif keyword == "properties" and isinstance(value, dict):
                apart += map(self._weigh, value.values())
            elif keyword in _OVERLAPPING and isinstance(value, dict):
                together += map(self._weigh, value.values())
                self.key_patterns.update(value if keyword == "patternProperties" else ())
        self.overlaps |= len(apart) > 1 and any(keyword in node for keyword in _REFERENCES)
        return Weight(
            max(it.work for it in apart) + sum(it.work for it in together),
            max(it.errors for it in apart) + sum(it.errors for it in together),
        )

    def _follow(self, reference: str) -> Weight:
        if reference not in self._followed:
            self._followed[reference] = None
            self._followed[reference] = self._weigh(self._target(reference))
        weight = self._followed[reference]
        self.recurs |= weight is None
        return weight or Weight(1, 1)

    def _index(self, node: Any) -> None:
        if isinstance(node, dict):
            for keyword, mark in (("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                if isinstance(name := node.get(keyword), str):
                    self._named[mark + name] = node
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                self._index(child)

    def _target(self, reference: str) -> Any:
        base, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"#{fragment}")
        return pointed_at(self._named.get(base) if base else self._root, fragment)


def pointed_at(node: Any, fragment: str) -> Any:
    """What the JSON Pointer in a reference's fragment leads to, or None."""
    try:
        for step in unquote(fragment).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, ValueError, TypeError):
        return None
    return node


def _own_weight(node: dict[str, Any]) -> Weight:
    work = 1 + sum(extra for keyword, extra in _EXTRA_WORK.items() if keyword in node)
    errors = max(1, len(node.keys() - _SILENT))
    if "required" in node:
        work += len(_listed(node["required"])) // 4
        errors += len(_listed(node["required"]))
    if "enum" in node:
        options = _listed(node["enum"])
        kinds = set(map(type, options))
        if not (kinds <= {str, type(None)} or kinds == {int}):  # those are looked up
            work += len(options)
        errors += len(options) // _OPTIONS_PER_ERROR
    return Weight(work, errors)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
