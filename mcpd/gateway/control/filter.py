"""The one filter that listing, searching and calling all ask, so that they can't disagree.

A tool has passed its server's `include_tools` and `exclude_tools` before it gets here. Three
things can still keep it from a caller: the caller's profile, a change to its pinned definition,
and the policy. A `ToolView` asks them for a list or a search, and `judge` for a call.

No route gets around this, because no route decides anything: a listener, `mcpd/invoke`, a
workflow's step, `call_tool` and a script each make a `ToolCall`, and `judge` is the pipeline's
first check. It goes by the tool that was *found*, not by the name that was asked for.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from msgspec import Raw, Struct

from mcpd.config.settings import Config, PolicyRule, Profile
from mcpd.gateway.calls.call import ToolCall
from mcpd.gateway.calls.checks import Wait
from mcpd.gateway.control.pins import Pins
from mcpd.gateway.control.profiles import UNLIMITED, EffectiveProfile, find_profile
from mcpd.gateway.discovery import confirm, is_running
from mcpd.gateway.peer import Peer
from mcpd.gateway.policy import (
    CallerFacts,
    Rule,
    ToolFacts,
    Unjudgeable,
    covering,
    deciding_rule,
)
from mcpd.gateway.request import Request
from mcpd.protocol.catalog import TOOLS
from mcpd.protocol.errors import Kind, McpdError
from mcpd.protocol.names import WORKFLOWS
from mcpd.supervision.filtering import ListedTool
from mcpd.supervision.server import Server

TOKEN = "token:"
"""Before a token's name in a rule's `clients`. No client can give itself such a name."""


class _Known(Struct, frozen=True):
    facts: ToolFacts
    rules: tuple[Rule, ...]
    for_everyone: bool


class CatalogFilter:
    def __init__(self, config: Config, pins: Pins) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._pins = pins
        self._use(config.policy, config.profiles)

    def follow(self, config: Config) -> None:
        if (config.policy, config.profiles) != (self._written, self.profiles):
            self._use(config.policy, config.profiles)
            self.on_change()

    def _use(self, policy: Sequence[PolicyRule], profiles: Mapping[str, Profile]) -> None:
        self._written, self.profiles = policy, profiles
        self.rules = [Rule(number, written) for number, written in enumerate(policy, 1)]
        self._known: WeakKeyDictionary[ListedTool, _Known] = WeakKeyDictionary()
        self._combine = lru_cache(maxsize=1024)(partial(EffectiveProfile, profiles))

    def require_profile(self, name: str) -> None:
        find_profile(self.profiles, name)

    def profile_of(self, peer: Peer) -> EffectiveProfile:
        if peer.profile is None and peer.grant.bound is None:
            return UNLIMITED
        return self._combine(peer.grant.bound, peer.profile)

    def facts(self, server: Server | None, tool: ListedTool) -> ToolFacts:
        """`server` is None for workflows and for mcpd's own tools."""
        return self._know(server, tool).facts

    def hides_nothing(self, profile: EffectiveProfile, server: Server | None) -> bool:
        return profile is UNLIMITED and not self.rules and not _holds_changes(server)

    def why_hidden(
        self, profile: EffectiveProfile, server: Server | None, tool: ListedTool
    ) -> str | None:
        """What keeps a tool from a caller before the policy is asked."""
        reason = None if profile is UNLIMITED else profile.why_not(self.facts(server, tool))
        if reason is None and server is not None and self._pins.holds(server, tool):
            return (
                "it is new or has changed, and waits until a person accepts that with `mcpd pins`"
            )
        return reason

    def rules_for(
        self, caller: CallerFacts, server: Server | None, tool: ListedTool
    ) -> Sequence[Rule]:
        return covering(self._know(server, tool).rules, caller)

    def may_refuse(self, tool: ListedTool) -> bool:
        """Whether `judge` has any say over a caller without a profile."""
        return bool(self.rules) or tool.config.changed_tools == "hold"

    def judge(self, call: ToolCall, tool: ListedTool) -> McpdError | Wait | None:
        """A rule that asks is left in `call.must_ask`, for after the arguments' own check."""
        peer = call.request.peer
        server, profile = call.server, self.profile_of(peer)
        holds_changes = _holds_changes(server)
        if profile is not UNLIMITED or holds_changes:
            reason = self.why_hidden(profile, server, tool)
            if reason is not None:
                return denied(call, reason)
        elif call.via is None and not self.rules:
            return None
        known = self._know(server, tool)
        if call.via == "call_read_tool" and known.facts.effect != "reads":
            return denied(call, "it isn't marked read-only, so it takes `call_tool`")
        rules: Sequence[Rule] = known.rules
        if not known.for_everyone:
            rules = covering(known.rules, caller_facts(call.request))
        if (reason := _apply(rules, call)) is not None:
            return denied(call, reason)
        if server is not None and holds_changes and not is_running(peer, server):
            # The catalog is then a stored one, and the next process may have other tools.
            return Wait(partial(confirm, peer, server, TOOLS, call.time_left))
        return None

    def _know(self, server: Server | None, tool: ListedTool) -> _Known:
        known = self._known.get(tool)
        if known is None:
            owner = None if server is None else server.name
            facts = ToolFacts.of(WORKFLOWS if tool.noun == "workflow" else owner, tool)
            rules = tuple(rule for rule in self.rules if rule.covers_tool(facts))
            known = _Known(facts, rules, all(rule.for_everyone for rule in rules))
            self._known[tool] = known
        return known


def caller_facts(request: Request) -> CallerFacts:
    peer = request.peer
    viewpoint, tenant = peer.context.viewpoint, peer.context.tenant
    app = viewpoint.app if tenant is None else tenant.attribution.app_id
    declared = viewpoint.app, peer.program, peer.name
    return _caller_facts(peer.grant.holder, declared, viewpoint.project, app)


@lru_cache(maxsize=1024)
def _caller_facts(
    holder: str, declared: tuple[str | None, ...], project: str | None, app: str | None
) -> CallerFacts:
    token = holder.removeprefix("token ")
    names = [name for name in declared if name and not name.startswith(TOKEN)]
    return CallerFacts((*names, token, TOKEN + token), project, app)


def denied(call: ToolCall, reason: str) -> McpdError:
    server = call.event.server if call.server is None else call.server.name
    tool = f"'{call.event.tool}'" if server is None else f"'{call.event.tool}' of '{server}'"
    return McpdError(
        Kind.DENIED,
        f"The call of {tool} was refused: {reason.removesuffix('.')}.",
        hint="It didn't run. `mcpd policy explain` shows what decides a call.",
        server=server,
    )


def _refusal_by(rule: Rule) -> str:
    if rule.written.reason:
        return rule.written.reason
    if rule.action == "workflow":
        return f"by rule {rule.number} of the policy, only installed workflows may call it"
    return f"rule {rule.number} of the policy denies it"


def _apply(rules: Sequence[Rule], call: ToolCall) -> str | None:
    """Return why the policy refuses the call, if it does."""
    try:
        rule = deciding_rule(rules, _judged_arguments(call)) if rules else None
    except Unjudgeable as problem:
        return f"the policy can't judge it, as {problem}"
    if rule is None or rule.action == "allow":
        return None
    if rule.action == "ask":
        call.must_ask = rule
        return None
    by_workflow = call.parent is not None and call.parent.installed
    return None if rule.action == "workflow" and by_workflow else _refusal_by(rule)


def _judged_arguments(call: ToolCall) -> Raw:
    """Some parsers ignore case, and would take `Arguments` over what was judged."""
    for key in call.params:
        if key not in ("name", "arguments") and key.casefold() in ("name", "arguments"):
            raise Unjudgeable(f"its params have `{key}` too")
    return call.arguments


def _holds_changes(server: Server | None) -> bool:
    return server is not None and server.config.changed_tools == "hold"
