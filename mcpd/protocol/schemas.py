"""Checking values against the JSON Schemas that servers supply.

The validator runs on the event loop, can't be interrupted, and aborts the process if it runs out
of memory. So the cost of each use is estimated beforehand, from the schema's weight and the size of
the value, and what would cost too much is left undone:

- A value that is too costly to check is left to its server.
- A string that is too long for its `pattern` is left to its server, and the rest is checked.
- A mismatch that is too costly to explain in full gets its first problem, or only the verdict.

Explaining is by far the dearest. The validator collects every error before it gives the first,
puts a copy of the value and of the `enum` in each, and follows every alternative of a recursive
schema at every level, which a mere check remembers not to do.
"""

import math
import re
from functools import cached_property
from itertools import islice
from time import thread_time
from typing import Any

import jsonschema_rs
import msgspec
from msgspec import Raw, Struct

from mcpd.protocol import scanning
from mcpd.protocol.decoding import SMALL
from mcpd.protocol.schema_weight import SchemaProfile, longest_subject
from mcpd.protocol.steps import finish

MOST_PROBLEMS = 20
MOST_WORK = 1_000_000
"""Pairs of a value and a subschema in one check. Each takes up to 100 ns."""
MOST_ERRORS = 5_000
"""Errors that an explanation might collect. Each takes about 10 µs."""
MOST_VALUES = MOST_WORK // 2
MOST_BYTES = 16 << 20
PATTERN_SECONDS = 0.03

MOST_SCHEMA_VALUES = 30_000
MOST_SCHEMA_BYTES = 2 << 20
MOST_PATTERNS = 300

_SHORT = 1024
"""A value of up to this many bytes needn't be measured, if its schema is an ordinary one."""
_SHORT_WORK = 32 * _SHORT
"""Under a heavier schema, its bytes times the schema's work must stay within this."""
_BYTES_PER_ERROR = 5_000
"""Copying this much text into an error takes as long as making the error."""
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_UNUSABLE = (ValueError, RecursionError, jsonschema_rs.ReferencingError)
_INTO_ALTERNATIVE = re.compile(r"/(anyOf|oneOf)(?=/\d)")
_DIGITS_ALIKE = bytes.maketrans(b"123456789E", b"000000000e")
_NOT_IN_A_NUMBER = bytes(set(range(256)) - set(b'",0123456789eE'))


class Mismatch(Struct, frozen=True):
    path: str
    """A JSON Pointer into the value."""
    message: str

    def __str__(self) -> str:
        return f"{self.path or '/'}: {self.message}"


_UNCHECKABLE = Mismatch("", "the value has too many parts, or is too long or deep, to be checked")
_UNEXPLAINED = Mismatch("", "the value doesn't match the schema")


class UnusableSchema(Exception):
    pass


class Schema:
    def __init__(self, source: Raw) -> None:
        try:
            self._profile = _weigh(source)
            self._source = bytes(source).decode()
            self._validator = _compile(self._source)
        except _UNUSABLE as problem:
            raise UnusableSchema(str(problem).partition("\n")[0][:200]) from None
        profile = self._profile
        longest = min(map(longest_subject, profile.patterns | profile.key_patterns), default=_SHORT)
        self._short = min(_SHORT, longest, _SHORT_WORK // profile.weight.work)
        """The length up to which no value can be costly."""
        if profile.divides or profile.compares:
            self._short = 0
        self._guard = _PatternGuard()

    def problems(self, value: Raw, *, final: bool = False) -> list[Mismatch]:
        """A value that can't be checked is for its server to judge, unless this check is final."""
        try:
            if len(value) > self._short:
                problems = self._check_long(value)
            elif self._validator.is_valid(text := bytes(value)):
                return []
            else:
                problems = self._explain(self._validator, text)
        except _UNUSABLE:  # beyond the validator's own limits
            problems = None
        if problems is None:
            problems = [_UNCHECKABLE] if final else []
        return problems and self._upheld(problems, value, final=final)

    def fits(self, value: Raw) -> bool | None:
        """None if it is too costly to tell."""
        try:
            if len(value) <= self._short:
                return self._validator.is_valid(bytes(value))
            problems = self._check_long(value)
        except _UNUSABLE:
            return None
        return None if problems is None else not problems

    def _upheld(self, problems: list[Mismatch], value: Raw, *, final: bool) -> list[Mismatch]:
        """A more lenient kind of schema looks again."""
        return problems

    def _check_long(self, value: Raw) -> list[Mismatch] | None:
        if len(value) > MOST_BYTES:
            return None
        profile = self._profile
        most_values = MOST_WORK // (1 + profile.weight.work)
        # Measuring takes longer than validating, and a value takes a byte at least.
        if profile.recurs or len(value) > most_values:
            most = scanning.Extent(depth=128, values=most_values)
            extent = finish(scanning.measure(value, most))
            if extent.values > most.values or extent.depth > most.depth:
                return None
        text = bytes(value)
        if _has_costly_numbers(text, profile):
            return None
        if profile.key_patterns and _has_costly_keys(text, profile.key_patterns):
            return None
        validator = self._guarded if profile.patterns else self._validator
        self._guard.begin()
        if validator.is_valid(text):
            return None if self._guard.gave_up else []
        if self._guard.gave_up and profile.negates:
            return None  # a pattern that was taken to match may be the very reason
        return self._explain(validator, text)

    def _explain(self, validator: jsonschema_rs.JsonTextValidator, text: bytes) -> list[Mismatch]:
        profile, extent = self._profile, finish(scanning.measure(text))
        per_value = profile.weight.errors
        if profile.recurs and profile.branches:
            per_value **= max(1, extent.depth)
        copies = len(text) * extent.depth // _BYTES_PER_ERROR
        self._guard.begin()
        if per_value * (extent.values + copies) <= MOST_ERRORS:
            errors = islice(validator.iter_errors(text), MOST_PROBLEMS)
            return list(map(_problem, errors)) or [_UNEXPLAINED]
        is_cheap = extent.values * (1 + profile.weight.work) <= MOST_WORK // 3
        if is_cheap and not (profile.recurs and profile.overlaps) and self._terse is not None:
            try:
                self._terse.validate(text)
            except jsonschema_rs.ValidationError as error:
                return [_problem(error)]
        return [_UNEXPLAINED]

    @cached_property
    def _guarded(self) -> jsonschema_rs.JsonTextValidator:
        return _compile(self._source, pattern=self._guard.keyword())

    @cached_property
    def _terse(self) -> jsonschema_rs.JsonTextValidator | None:
        """A validator that says where alternatives failed, without going into why each did."""
        try:
            document = _with_opaque_alternatives(msgspec.json.decode(self._source))
            return _compile(msgspec.json.encode(document).decode(), pattern=self._guard.keyword())
        except _UNUSABLE:
            return None


class _PatternGuard:
    """Stands in for the `pattern` keyword, since only there is it known which string meets which.

    A match that would take too long counts as one, and sets `gave_up`.
    """

    def __init__(self) -> None:
        self.gave_up = False
        self._deadline = math.inf

    def begin(self) -> None:
        self.gave_up = False
        self._deadline = thread_time() + PATTERN_SECONDS

    def keyword(self) -> type:
        guard, compiled = self, dict[str, jsonschema_rs.Validator]()

        class GuardedPattern:
            def __init__(self, parent: object, pattern: str, path: object) -> None:
                if pattern not in compiled:
                    schema = {"pattern": pattern}
                    compiled[pattern] = jsonschema_rs.validator_for(
                        schema, pattern_options=_PATTERNS
                    )
                self._pattern = pattern
                self._longest = longest_subject(pattern)

            def validate(self, value: object) -> None:
                if not isinstance(value, str):
                    return
                if len(value) > self._longest or thread_time() > guard._deadline:
                    guard.gave_up = True
                elif not compiled[self._pattern].is_valid(value):
                    raise ValueError(f'the value does not match "{self._pattern}"')

        return GuardedPattern


def _weigh(source: Raw) -> SchemaProfile:
    if len(source) > MOST_SCHEMA_BYTES:
        raise ValueError(f"it is larger than {MOST_SCHEMA_BYTES:,} bytes")
    if finish(scanning.measure(source)).values > MOST_SCHEMA_VALUES:
        raise ValueError(f"it holds more than {MOST_SCHEMA_VALUES:,} values")
    profile = SchemaProfile(msgspec.json.decode(source))
    if profile.weight.work > MOST_WORK:
        raise ValueError("its references expand too far")
    if len(profile.patterns | profile.key_patterns) > MOST_PATTERNS:
        raise ValueError(f"it has more than {MOST_PATTERNS} patterns")
    return profile


def _compile(source: str, **keywords: Any) -> jsonschema_rs.JsonTextValidator:
    return jsonschema_rs.JsonTextValidator(
        source,
        validate_formats=False,
        offline=True,
        mask="the value",
        pattern_options=_PATTERNS,
        keywords=keywords or None,
    )


def _has_costly_numbers(text: bytes, profile: SchemaProfile) -> bool:
    """Exact arithmetic on 1e999 takes 0.1 ms, and on 1e9999 a hundred times that. Numbers that a
    float can't tell apart hash alike, which makes `uniqueItems` quadratic.
    """
    if len(text) <= SMALL:  # a quick look at all of it, strings too, mostly settles this
        anywhere = text.translate(_DIGITS_ALIKE, b".+-")
        if b"0e000" not in anywhere and b"0" * 18 not in anywhere:
            return False
    huge = large = precise = 0
    for window in scanning.outside_strings(text, _NOT_IN_A_NUMBER):
        numbers = window.translate(_DIGITS_ALIKE)
        huge += numbers.count(b"0e0000") + numbers.count(b"0" * 10_000)
        large += numbers.count(b"0e000") + numbers.count(b"0" * 100)
        precise += numbers.count(b"0" * 18)
    uses = profile.arithmetic_uses
    if profile.compares and (large**2 * uses > 400 or precise**2 * uses > 40_000):
        return True
    return huge * uses > 4 or large * uses > 400


def _has_costly_keys(text: bytes, patterns: set[str]) -> bool:
    """No guard can stand in for `patternProperties`, so all the text is taken for keys."""
    return sum(len(text) / max(1, longest_subject(pattern)) for pattern in patterns) > 1


def _with_opaque_alternatives(node: Any) -> Any:
    """The same schema, with each list of alternatives behind an `if`, which reports no errors."""
    if isinstance(node, list):
        return [_with_opaque_alternatives(item) for item in node]
    if not isinstance(node, dict):
        return node
    rewritten: dict[str, Any] = {}
    for key, value in node.items():
        if key in ("anyOf", "oneOf") and isinstance(value, list):
            rewritten[key] = [{"if": {key: _with_opaque_alternatives(value)}, "else": False}]
        elif key == "$ref" and isinstance(value, str):
            rewritten[key] = _INTO_ALTERNATIVE.sub(r"/\1/0/if/\1", value)
        else:
            rewritten[key] = _with_opaque_alternatives(value)
    return rewritten


def _problem(error: jsonschema_rs.ValidationError) -> Mismatch:
    steps = list(error.instance_path)
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        steps.append(str(error.kind.property))
    path = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)
    return Mismatch(path[:200], error.message[:500])
