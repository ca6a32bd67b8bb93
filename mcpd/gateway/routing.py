"""Which server a tool or a prompt belongs to."""

from collections.abc import Callable, Iterable

from mcpd.connection.pacing import paced
from mcpd.gateway.discovery import confirm, learn, why_unlisted
from mcpd.gateway.naming import Directory
from mcpd.gateway.requester import Requester
from mcpd.protocol.apps import APPS
from mcpd.protocol.catalog import PROMPTS, TOOLS, Listing
from mcpd.protocol.errors import INVALID_PARAMS, Kind, McpdError, RpcError
from mcpd.protocol.names import SEPARATOR, did_you_mean, nearest_in_steps, qualify
from mcpd.protocol.server_tasks import has_extension
from mcpd.protocol.steps import Steps
from mcpd.supervision.filtering import FilteredCatalog, ListedTool
from mcpd.supervision.passthrough import passes_through
from mcpd.supervision.server import Server

_UNCUT = 46
"""How much of a combined name is certain to survive shortening."""


class UnknownName(RpcError):
    def __init__(self, noun: str, name: str, close: list[str]) -> None:
        message = f"Unknown {noun} {name[:200]!r}.{did_you_mean(close)}"
        super().__init__(INVALID_PARAMS, message, {"nearest": close})
        self.close = close


def known_tool(caller: Requester, name: str) -> tuple[Server | None, ListedTool | None]:
    """The usual case, which needs no waiting: the tool is in a catalog that mcpd has."""
    directory = caller.directory
    prefix, _, rest = name.partition(SEPARATOR)
    server = directory.view.servers.get(directory.pinned or prefix)
    filtered = None if server is None else server.catalog_for(caller)
    if filtered is None:
        return None, None
    if directory.pinned is not None:
        return server, filtered.tools.get(name)
    if "___" in name and rest.startswith("_"):
        return None, None  # "a___b" may be a's "_b" or a_'s "b"
    return server, filtered.combined_tools.get(name)


async def find_tool(
    caller: Requester, name: str, fits: Callable[[ListedTool], bool]
) -> tuple[Server, ListedTool]:
    """`fits` says whether a tool would take the call's arguments."""
    combined = caller.directory.pinned is None

    def tool_in(filtered: FilteredCatalog) -> ListedTool | None:
        return (filtered.combined_tools if combined else filtered.tools).get(name)

    catalogs = {it: await learn(caller, it) for it in _candidates(caller.directory, name)}
    if not any(map(fits, filter(None, map(tool_in, catalogs.values())))):
        catalogs = {server: await confirm(caller, server, TOOLS) for server in catalogs}
    tools = {server: tool_in(filtered) for server, filtered in catalogs.items()}
    if not any(tools.values()):
        tools = {it: _unlisted(caller, it, catalogs[it], name) for it in catalogs}
    owners = {server: tool for server, tool in tools.items() if tool is not None}
    if not owners and combined:
        owners = _tools_of_apps(caller, name)
    if not owners:
        raise await _unknown_among(caller, catalogs, TOOLS, name)
    owner = only_one(list(owners), name)
    return owner, owners[owner]


async def find_tool_of(
    caller: Requester,
    server: Server,
    name: str,
    fits: Callable[[ListedTool], bool],
    timeout: float | None = None,
) -> ListedTool:
    """By the name that it has on its own server."""
    filtered = server.catalog_for(caller)
    if filtered is None or name not in filtered.tools or not fits(filtered.tools[name]):
        filtered = await confirm(caller, server, TOOLS, timeout)
    if name not in filtered.tools:
        unlisted = why_unlisted(caller, server, TOOLS)
        raise unlisted or await paced(unknown("tool", name, filtered.tools))
    return filtered.tools[name]


async def find_prompt(caller: Requester, name: str) -> tuple[Server, str]:
    """Return the prompt's server, and that server's name for it."""
    directory = caller.directory
    if directory.pinned is not None:
        return directory.find(directory.pinned), name
    catalogs = {server: await learn(caller, server) for server in _candidates(directory, name)}
    if not any(name in filtered.combined_prompts for filtered in catalogs.values()):
        catalogs = {server: await confirm(caller, server, PROMPTS) for server in catalogs}
    owners = [server for server, it in catalogs.items() if name in it.combined_prompts]
    if not owners:
        raise await _unknown_among(caller, catalogs, PROMPTS, name)
    owner = only_one(owners, name)
    return owner, catalogs[owner].combined_prompts[name]


def unknown(noun: str, name: str, known: Iterable[str]) -> Steps[RpcError]:
    return UnknownName(noun, name, (yield from nearest_in_steps(name, known)))


def _candidates(directory: Directory, name: str) -> list[Server]:
    """The servers from which a name could come, by the name alone."""
    if directory.pinned is not None:
        return directory.listed()
    servers = directory.view.servers.values()
    return [server for server in servers if name.startswith(qualify(server.name, "")[:_UNCUT])]


def _unlisted(
    caller: Requester, server: Server, filtered: FilteredCatalog, name: str
) -> ListedTool | None:
    if not passes_through(server.declaration, caller.context):
        return None
    prefix = "" if caller.directory.pinned is not None else server.name + SEPARATOR
    return filtered.unlisted_tool(name.removeprefix(prefix)) if name.startswith(prefix) else None


def _tools_of_apps(caller: Requester, name: str) -> dict[Server, ListedTool]:
    """An app's page knows only its own server, and so calls tools by their bare names.

    The apps that the client has been given come first, and only they get an unlisted name.
    """
    opened = caller.links.of(caller.client).apps
    catalogs = {
        server: filtered
        for server in caller.directory.listed()
        if (server.name in opened or has_extension(caller.capabilities, APPS))
        and (filtered := server.catalog_for(caller)) is not None
        and (server.name in opened or filtered.app_pages)
    }
    listed = {
        server: filtered.tools[name]
        for server, filtered in catalogs.items()
        if name in filtered.tools and "app" in filtered.tools[name].app.ui.visibility
    }
    if listed or SEPARATOR in name:
        return {it: tool for it, tool in listed.items() if it.name in opened} or listed
    unlisted = {
        server: filtered.unlisted_tool(name)
        for server, filtered in catalogs.items()
        if server.name in opened and passes_through(server.declaration, caller.context)
    }
    return {server: tool for server, tool in unlisted.items() if tool is not None}


async def _unknown_among(
    caller: Requester, candidates: Iterable[Server], listing: Listing, name: str
) -> RpcError:
    for server in candidates:
        if error := why_unlisted(caller, server, listing):
            return error
    directory = caller.directory
    combined = directory.pinned is None
    everything = filter(None, (server.catalog_for(caller) for server in directory.listed()))
    known = (shown for it in everything for shown in it.names(listing, combined=combined))
    return await paced(unknown(listing.key.removesuffix("s"), name, known))


def only_one(servers: list[Server], what: str) -> Server:
    if len(servers) == 1:
        return servers[0]
    addresses = " or ".join(f"/mcp/{server.name}" for server in servers)
    raise McpdError(
        Kind.AMBIGUOUS,
        f"More than one server offers {what[:200]!r}; ask for it at {addresses}.",
        hint=f"Connect to {addresses}, or name the server in `mcpd/invoke`.",
    )
