"""A server's catalog as clients see it: filtered, renamed, and with its schemas at hand."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from msgspec import Raw, Struct

from mcpd.config.errors import quoted
from mcpd.config.settings import ServerConfig
from mcpd.protocol.apps import AppMeta, app_meta
from mcpd.protocol.catalog import PROMPTS, TOOLS, Catalog, Listing
from mcpd.protocol.headers import BadAnnotation, ParamHeaders, param_headers
from mcpd.protocol.leniency import InputSchema
from mcpd.protocol.messages import ABSENT, NULL, encode, fields, peek
from mcpd.protocol.names import did_you_mean, nearest, qualify
from mcpd.protocol.schemas import Mismatch, Schema, UnusableSchema
from mcpd.protocol.steps import Steps, finish

_ITEMS_PER_STEP = 200

_LONGEST_NAME = 256
_SEPARATORS = re.compile(r"[\s_./-]")


class _Hints(Struct, rename="camel"):
    read_only_hint: bool | None = None
    idempotent_hint: bool | None = None


class ListedTool:
    def __init__(
        self,
        name: str,
        label: str,
        definition: Raw,
        config: ServerConfig,
        warn: Callable[[str], None],
        noun: str = "tool",
    ) -> None:
        self.name = name
        """What its server calls it."""
        self.label = label
        """What the configuration calls it."""
        self.definition = definition
        self.config = config
        self.noun = noun
        self.checks: Any = None
        """What the call pipeline has compiled for it."""
        self._warn = warn

    @cached_property
    def repeatable(self) -> bool:
        hints = peek(self._member("annotations"), _Hints)
        return hints is not None and bool(hints.read_only_hint or hints.idempotent_hint)

    @cached_property
    def app(self) -> AppMeta:
        return app_meta(self.definition)

    @cached_property
    def page(self) -> str | None:
        return self.app.page

    @cached_property
    def needs_task(self) -> bool:
        """Whether a handshake-era server only runs it as a task."""
        execution = peek(self._member("execution"), dict[str, object]) or {}
        return execution.get("taskSupport") == "required"

    @cached_property
    def input_schema(self) -> Schema | None:
        return self._compile("inputSchema", InputSchema)

    @cached_property
    def output_schema(self) -> Schema | None:
        return self._compile("outputSchema", Schema)

    @cached_property
    def param_headers(self) -> ParamHeaders:
        try:
            return param_headers(self.definition)
        except BadAnnotation:
            return {}

    def problems(self, arguments: Raw) -> list[Mismatch]:
        return self.input_schema.problems(arguments) if self.input_schema else []

    def _member(self, key: str) -> Raw:
        member: Raw = fields(self.definition).get(key, ABSENT)
        return member

    def _compile(self, key: str, kind: type[Schema]) -> Schema | None:
        source = self._member(key)
        try:
            return kind(source) if source and source != NULL else None
        except UnusableSchema as problem:
            self._warn(f"Tool '{self.name}' goes unchecked, as its {key} is unusable: {problem}")
            return None


class FilteredCatalog:
    """Listing and calling both read this, so they can't disagree.

    A "combined" name is `SERVER__NAME`, as on `/mcp`, where all servers appear as one.
    """

    def __init__(
        self, server: str, config: ServerConfig, catalog: Catalog, warn: Callable[[str], None]
    ) -> None:
        self.catalog = catalog
        self._server = server
        self._config = config
        self._warn = warn
        self._listed: dict[tuple[Listing, bool], dict[str, Raw]] = {}
        self._clashes: set[str] = set()

    @cached_property
    def tools(self) -> dict[str, ListedTool]:
        config, tools = self._config, {}
        for warning in self.idle_rules:
            self._warn(warning)
        for name, definition in self.catalog.items(TOOLS).items():
            label = config.rename_tools.get(name, name)
            if not _is_included(name, config):
                continue
            if label in tools:
                self._warn(f"Two tools would be called '{label}'; '{name}' is left out.")
            else:
                tools[label] = ListedTool(name, label, definition, config, self._warn)
        return tools

    @cached_property
    def combined_tools(self) -> dict[str, ListedTool]:
        return {combined: self.tools[label] for combined, label in self._combine(TOOLS).items()}

    @cached_property
    def combined_prompts(self) -> dict[str, str]:
        return self._combine(PROMPTS)

    def unlisted_tool(self, label: str) -> ListedTool | None:
        """One that the server may answer although it doesn't list it, if the filters let it by.

        Servers may read names loosely. So another spelling of a listed or excluded name is
        refused: it could reach that tool, past the rules that name it.
        """
        config = self._config
        own_names = {shown: own for own, shown in config.rename_tools.items()}
        name = own_names.get(label, label)
        if config.rename_tools.get(name, name) != label or not _is_included(name, config):
            return None
        loose = _loosely(name)
        is_excluded = any(fnmatchcase(loose, _loosely(glob)) for glob in config.exclude_tools)
        if is_excluded or loose in self._loose_names or not 0 < len(name) <= _LONGEST_NAME:
            return None
        definition = Raw(encode({"name": name, "inputSchema": {"type": "object"}}))
        return ListedTool(name, label, definition, config, self._warn)

    @cached_property
    def _loose_names(self) -> set[str]:
        return set(map(_loosely, self.catalog.items(TOOLS)))

    @cached_property
    def idle_rules(self) -> list[str]:
        """A warning for each glob or old name in the configuration that fits no tool."""
        if self.catalog.lacks(TOOLS):
            return []
        config, names = self._config, self.catalog.items(TOOLS)
        globs = {"include_tools": config.include_tools or (), "exclude_tools": config.exclude_tools}
        idle = [(key, it) for key in globs for it in globs[key] if not _matches_any(it, names)]
        idle += [("rename_tools", old) for old in config.rename_tools if old not in names]
        near = list(names) if len(names) <= _ITEMS_PER_STEP else []
        return [
            f"{quoted(rule)} in `{key}` matches no tool.{did_you_mean(nearest(rule, near))}"
            for key, rule in idle
        ]

    def names(self, listing: Listing, *, combined: bool) -> Collection[str]:
        """The names or URIs under which the items are shown."""
        if listing is TOOLS:
            return self.combined_tools if combined else self.tools
        if listing is PROMPTS and combined:
            return self.combined_prompts
        return self.catalog.items(listing)

    @cached_property
    def app_only_tools(self) -> set[ListedTool]:
        return {tool for tool in self.tools.values() if "model" not in tool.app.ui.visibility}

    @cached_property
    def app_pages(self) -> set[str]:
        """The URIs of its tools' apps, which no list need show."""
        return {tool.page for tool in self.tools.values() if tool.page}

    def listed(self, listing: Listing, *, combined: bool) -> dict[str, Raw]:
        """The items to show, by the name or URI under which they are shown."""
        return finish(self.listed_in_steps(listing, combined=combined))

    def listed_in_steps(self, listing: Listing, *, combined: bool) -> Steps[dict[str, Raw]]:
        if (listing, combined) not in self._listed:
            self._listed[listing, combined] = yield from self._list(listing, combined)
        return self._listed[listing, combined]

    def note_clashes(self, names: list[str], address: str) -> None:
        """Say, once, that another server offers these names too."""
        if new := [name for name in names if name not in self._clashes]:
            self._clashes.update(new)
            self._warn(f"Another server also offers {', '.join(new)}; use {address} for these.")

    def _list(self, listing: Listing, combined: bool) -> Steps[dict[str, Raw]]:
        items = self.catalog.items(listing)
        if listing is TOOLS:
            tools = self.combined_tools if combined else self.tools
            names = {shown: tool.name for shown, tool in tools.items()}
        elif listing is PROMPTS and combined:
            names = self.combined_prompts
        else:
            return items
        listed = {}
        for number, (shown, own) in enumerate(names.items()):
            if number % _ITEMS_PER_STEP == 0:
                yield
            item = items[own]
            listed[shown] = item if shown == own else Raw(encode(fields(item) | {"name": shown}))
        return listed

    def _combine(self, listing: Listing) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in self.tools if listing is TOOLS else self.catalog.items(listing):
            combined = qualify(self._server, name)
            if names.setdefault(combined, name) != name:
                self._warn(f"'{name}' is left out of /mcp: another has the name '{combined}'.")
        return names


def _loosely(name: str) -> str:
    return _SEPARATORS.sub("", name.casefold())


def _matches_any(glob: str, names: Collection[str]) -> bool:
    return glob in names or any(fnmatchcase(name, glob) for name in names)


def _is_included(name: str, config: ServerConfig) -> bool:
    include, exclude = config.include_tools, config.exclude_tools
    if include is not None and not any(fnmatchcase(name, glob) for glob in include):
        return False
    return not exclude or not any(fnmatchcase(name, glob) for glob in exclude)
