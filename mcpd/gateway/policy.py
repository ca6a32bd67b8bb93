"""The policy: the first rule that matches a call decides it. No I/O.

A rule's conditions become known in three stages: the tool's when a catalog arrives, the caller's
with the request, and the arguments' last. So a tool's rules are picked once, and a list can tell
from the first two stages alone that no call of a tool could ever be allowed.
"""

import fnmatch
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Literal

from msgspec import Raw, Struct

from mcpd.config.settings import PolicyRule
from mcpd.protocol.keywords import with_implied_types
from mcpd.protocol.messages import encode, peek
from mcpd.protocol.names import SEPARATOR, WORKFLOWS, qualify
from mcpd.protocol.schemas import Schema
from mcpd.supervision.filtering import ListedTool

OWN_PREFIX = f"mcpd{SEPARATOR}"

Effect = Literal["reads", "writes", "destructive"]
_EFFECTS: dict[Effect | None, set[Effect]] = {
    None: {"reads", "writes", "destructive"},
    "reads": {"reads"},
    "writes": {"writes", "destructive"},
    "destructive": {"destructive"},
}
"""What a rule's `kind` takes in."""


class Unjudgeable(Exception):
    """It can't be told whether a call's arguments fit a rule."""


class _Annotations(Struct, rename="camel"):
    read_only_hint: Any = None
    destructive_hint: Any = None


class _Annotated(Struct):
    annotations: _Annotations | None = None


class ToolFacts(Struct, frozen=True):
    """A tool as rules and profiles see it."""

    names: tuple[str, ...]
    """Every spelling of SERVER__TOOL, so that neither renaming nor shortening escapes a glob."""
    effect: Effect
    origin: Literal["server", "workflow", "mcpd"] = "server"

    @classmethod
    def of(cls, server: str | None, tool: ListedTool) -> "ToolFacts":
        """`server` is None for mcpd's own tools."""
        hints = (peek(tool.definition, _Annotated) or _Annotated()).annotations or _Annotations()
        effect: Effect = "writes" if hints.destructive_hint is False else "destructive"
        if hints.read_only_hint is True:
            effect = "reads"
        if server is None:
            return cls((tool.name, OWN_PREFIX + tool.name), effect, "mcpd")
        spellings = [f"{server}{SEPARATOR}{name}" for name in (tool.label, tool.name)]
        names = tuple(dict.fromkeys([*spellings, qualify(server, tool.label)]))
        return cls(names, effect, "workflow" if server == WORKFLOWS else "server")


class CallerFacts(Struct, frozen=True, cache_hash=True):
    """A caller as rules see it. One may go by several names."""

    clients: tuple[str, ...] = ()
    project: str | None = None
    app: str | None = None


@lru_cache(maxsize=1024)
def glob_matcher(globs: tuple[str, ...]) -> Callable[[Iterable[str]], bool]:
    """Tells whether any of the globs matches any of some names."""
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda names: any(map(pattern.match, names))


class Rule:
    def __init__(self, number: int, written: PolicyRule) -> None:
        self.number = number
        """From 1, in the order of the file."""
        self.written = written
        self.action = written.action
        self.for_everyone = (written.clients, written.projects, written.apps) == (None, None, None)
        self.schema = None if written.arguments is None else Schema(Raw(encode(written.arguments)))
        # The text "5000" is within any `maximum`. A rule that refuses or asks errs on the safe side
        # by that, but one that allows must also fit with the types that its keywords imply. Both
        # schemas are checked, since under a `not` the typed one alone would allow more.
        typed = with_implied_types(written.arguments)
        is_loose = self.action == "allow" and typed != written.arguments
        self.typed_schema = Schema(Raw(encode(typed))) if is_loose else None

    @property
    def conditions(self) -> dict[str, object]:
        keys = "tools", "kind", "arguments", "clients", "projects", "apps"
        values = {key: getattr(self.written, key) for key in keys}
        return {key: value for key, value in values.items() if value is not None}

    def covers_tool(self, tool: ToolFacts) -> bool:
        globs = self.written.tools
        if tool.origin != "server":
            # What these do is judged call by call, so a rule meant for all tools passes them over.
            globs = tuple(glob for glob in globs or () if _singles_out(glob, tool))
        is_named = globs is None or glob_matcher(globs)(tool.names)
        return is_named and tool.effect in _EFFECTS[self.written.kind]

    def covers_caller(self, caller: CallerFacts) -> bool:
        rule = self.written
        if rule.clients is not None and not glob_matcher(rule.clients)(caller.clients):
            return False
        if rule.apps is not None and not glob_matcher(rule.apps)(filter(None, [caller.app])):
            return False
        return rule.projects is None or glob_matcher(rule.projects)(_lineage(caller.project))


@lru_cache(maxsize=1024)
def covering(rules: tuple[Rule, ...], caller: CallerFacts) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule.covers_caller(caller))


def deciding_rule(rules: Iterable[Rule], arguments: Raw) -> Rule | None:
    """Of `rules` that cover the tool and the caller. Raises `Unjudgeable`."""
    is_plain = False
    for rule in rules:
        if rule.schema is None:
            return rule
        fits = rule.schema.fits(arguments)
        if fits and rule.typed_schema is not None:
            fits = rule.typed_schema.fits(arguments)
        if fits is None:
            raise Unjudgeable(f"its arguments are too large or too deep for rule {rule.number}")
        if not is_plain:
            _require_one_reading(arguments)
            is_plain = True
        if fits:
            return rule
    return None


def could_allow(rules: Iterable[Rule], *, to_workflows: bool) -> bool:
    """Whether any arguments might get past `rules`, which cover the tool and the caller."""
    for rule in rules:
        if rule.action in ("allow", "ask") or (to_workflows and rule.action == "workflow"):
            return True
        if rule.schema is None:
            return False
    return True


def idle_rules(
    rules: Sequence[Rule], tools: Sequence[ToolFacts], may_match_others: Callable[[str], bool]
) -> Iterator[tuple[Rule, str]]:
    """The rules that decide nothing for these tools, each with why."""
    undecided = set(tools)
    for rule in rules:
        covered = set(filter(rule.covers_tool, tools))
        globs = ("*",) if rule.written.tools is None else rule.written.tools
        is_settled = not any(map(may_match_others, globs))
        if is_settled and not covered:
            yield rule, "matches no tool"
        elif is_settled and not covered & undecided:
            yield rule, "is never reached, as earlier rules decide all of its tools"
        else:
            names = [name for tool in tools for name in tool.names]
            for glob in globs:
                if not glob_matcher((glob,))(names) and not may_match_others(glob):
                    yield rule, f"has the glob {glob!r}, which matches no tool"
        if rule.for_everyone and rule.schema is None:
            undecided -= covered


def _singles_out(glob: str, tool: ToolFacts) -> bool:
    if tool.origin == "workflow":
        return glob.startswith(WORKFLOWS)
    return glob in tool.names or glob.startswith(OWN_PREFIX)


@lru_cache(maxsize=1024)
def _lineage(project: str | None) -> tuple[str, ...]:
    """A window opened in a subdirectory is still in the project."""
    return () if project is None else (project, *map(str, PurePath(project).parents))


def _without_repeats(members: list[tuple[str, object]]) -> bool:
    if len(members) > 1 and len(dict(members)) < len(members):
        raise Unjudgeable("its arguments give one key twice")
    return True


_KEYS = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=len, parse_float=len)


def _require_one_reading(arguments: Raw) -> None:
    """Parsers differ on a repeated key, so the server might not see what was judged."""
    text = bytes(arguments).decode()
    if not text.startswith("{"):
        raise Unjudgeable("its arguments aren't an object")
    if "," in text:  # without one there is no second key
        _KEYS.raw_decode(text)
