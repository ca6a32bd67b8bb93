"""The pipeline alone, with a source of tools and checks that it has never heard of."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from mcpd.config.settings import DaemonConfig
from mcpd.gateway.auth.access import CLIENT
from mcpd.gateway.calls.call import ToolCall
from mcpd.gateway.calls.checks import Check, Wait
from mcpd.gateway.calls.pipeline import Pipeline
from mcpd.gateway.recorder import Recorder
from mcpd.protocol.errors import RpcError
from mcpd.protocol.messages import Reply
from mcpd.supervision.callers import NO_CONTEXT
from mcpd.tasks import open_branch
from mcpd.telemetry.events import FREQUENT, EventStream
from mcpd.telemetry.redaction import Redactor
from tests.rig import quiet, raw, virtual

DONE, REFUSAL = Reply(raw({"content": []})), RpcError(1, "refused")


class Tool:
    """Is its own source and its own target, and answers at once."""

    name = label = "tool"
    checks = None

    def __init__(self):
        self.tool = self
        self.sent = 0

    def claims(self, call):
        return True

    def find(self, call):
        return self

    def send(self, call, on_answer):
        self.sent += 1
        on_answer(call, DONE)


@asynccontextmanager
async def submitted(*checks):
    """Submits one call, and on leaving sees that it had one answer and one record."""
    events, seen = EventStream(Redactor()), []
    events.add_sink(seen.append, FREQUENT)
    async with open_branch(events.report_bug) as tasks:
        pipeline = Pipeline(checks, tasks, events, Recorder(events, DaemonConfig))
        tool, answers = Tool(), []
        pipeline.sources = [tool]
        peer = SimpleNamespace(
            context=NO_CONTEXT, grant=CLIENT, name="ann", program=None, profile=None
        )
        call = ToolCall(SimpleNamespace(context=NO_CONTEXT, peer=peer, trace=None), "tool", {})
        pipeline.submit(call, lambda call, answer: answers.append(answer))
        yield SimpleNamespace(tool=tool, answers=answers, cancel=lambda: pipeline.cancel(call))
        await quiet()
    assert len(answers) == 1
    kinds = [event.type for event in seen if event.type != "log"]
    assert kinds == ["mcp_tool_called", "mcp_tool_responded"]


def waiting_for(decided, verdict=None):
    async def wait():
        await decided.wait()
        if verdict is not None:
            raise verdict

    return Check(lambda tool: True, before=lambda *_: None if decided.is_set() else Wait(wait))


@virtual
async def test_a_warm_call_needs_no_task_and_pays_for_no_other_tools_check():
    async with submitted(Check(lambda tool: False, before=pytest.fail)) as call:
        assert call.answers == [DONE]


@pytest.mark.parametrize(("verdict", "sent"), [(None, 1), (REFUSAL, 0)])
@virtual
async def test_a_check_may_wait(verdict, sent):
    decided = trio.Event()
    async with submitted(waiting_for(decided, verdict)) as call:
        await quiet()
        assert (call.tool.sent, call.answers) == (0, [])
        decided.set()
    assert (call.tool.sent, call.answers) == (sent, [verdict or DONE])


@virtual
async def test_a_call_that_is_cancelled_just_as_it_is_allowed_is_not_sent():
    decided = trio.Event()
    async with submitted(waiting_for(decided)) as call:
        await quiet()
        decided.set()
        call.cancel()
    assert (call.tool.sent, call.answers) == (0, [None])


@virtual
async def test_nobody_is_asked_about_a_call_that_a_quick_check_refuses():
    refusing = Check(lambda tool: True, before=lambda call, tool: REFUSAL)
    async with submitted(refusing, Check(lambda tool: True, before=pytest.fail)) as call:
        pass
    assert (call.tool.sent, call.answers) == (0, [REFUSAL])


@virtual
async def test_what_changes_during_a_wait_is_checked_afterwards():
    decided = trio.Event()
    later = Check(lambda tool: True, before=lambda *_: REFUSAL if decided.is_set() else None)
    async with submitted(later, waiting_for(decided)) as call:
        await quiet()
        decided.set()
    assert (call.tool.sent, call.answers) == (0, [REFUSAL])


def bug(*_):
    return 1 / 0


@pytest.mark.parametrize(
    ("stage", "check", "sent"),
    [("before", bug, 0), ("before", lambda *_: Wait(bug), 0), ("after", bug, 1)],
)
@virtual
async def test_a_bug_in_a_check_fails_the_call(stage, check, sent):
    async with submitted(Check(lambda tool: True, **{stage: check})) as call:
        pass
    assert (call.tool.sent, call.answers[0].code) == (sent, -32603)
