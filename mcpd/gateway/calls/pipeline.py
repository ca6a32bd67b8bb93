"""The pipeline that every tool call passes: from a listener, `mcpd/invoke` or a workflow.

    admit ────────► resolve ──────────► check ────────► send ────────► finish
    role, quota;    find the tool;      policy, schema; to a server    result checks, the event,
    nothing starts  may start a server  may wait        or a run       the answer: once, always

The order is the point. A caller that isn't admitted has started nothing, and a call that a check
turns away has reached no server, so both are `not_sent`. Whatever ends a call, in whichever
stage, goes through `_finish`, and only the first to get there counts. That is how a call gets
exactly one answer and one record, although its server, its deadline and its caller's
cancellation all race to end it.

Nearly every call is *warm*: its tool is in a catalog, and no check has to wait. It then runs
straight through `submit`, in the task that read it, and its answer comes back by callback, in the
task that read that. Only a call that must wait gets a task, `_proceed`. Giving each call one would
be plainer, but scheduler passes cost more than all the rest of a call.

A request is admitted by the gateway, before its method is looked at, and `refuse` records the
calls that end there. A workflow's step belongs to a request that is already in, so it is admitted
here, against that request's quota.

To add a source of tools, add a `ToolSource`. To add a rule, add a `Check`. To learn of every
call, read the event stream. None needs a change here.
"""

import math
from collections.abc import Sequence
from functools import partial
from time import perf_counter

import trio
from msgspec import Raw

from mcpd.connection.calls import Answer, Waiter
from mcpd.gateway.calls.call import OnAnswer, Target, ToolCall, ToolSource
from mcpd.gateway.calls.checks import Check, CompiledChecks, SelectedChecks, Wait
from mcpd.gateway.peer import Peer
from mcpd.gateway.recorder import Ending, Recorder
from mcpd.protocol.errors import Kind, McpdError, RpcError, internal_error
from mcpd.protocol.messages import Reply, peek
from mcpd.protocol.names import WORKFLOWS
from mcpd.protocol.results import Content
from mcpd.tasks import TaskSupervisor
from mcpd.telemetry.events import EventStream
from mcpd.telemetry.redaction import LONGEST_REMARK


class Pipeline:
    def __init__(
        self,
        checks: Sequence[Check],
        tasks: TaskSupervisor,
        events: EventStream,
        recorder: Recorder,
    ) -> None:
        self.sources: Sequence[ToolSource] = ()
        """A call goes to the first that claims it. The last claims all."""
        self._tasks = tasks
        self._events = events
        self._recorder = recorder
        self._checks = checks
        self._edition = 0

    def use_checks(self, checks: Sequence[Check]) -> None:
        self._checks = checks
        self.recompile_checks()

    def recompile_checks(self) -> None:
        """Have each tool's compiled anew on its next call. A new catalog has new tools anyway."""
        self._edition += 1

    def submit(self, call: ToolCall, on_answer: OnAnswer) -> None:
        """Never waits or raises. `on_answer` is called once, perhaps before this returns."""
        parent = call.parent
        call.on_answer = on_answer
        event = call.event = self._recorder.draft("tools/call", call.request.peer, call.name)
        if parent is not None:
            event.workflow, event.run_id = parent.workflow, parent.run_id
            event.task_id = parent.task
        try:
            call.params = self._recorder.trace(event, call.request, call.params)
            for source in self.sources:
                if source.claims(call):
                    break
            target = source.find(call) if parent is None else None
            if target is None:
                return self._wait(call, source, None)
            wait = self._check_and_send(call, target)
            if wait is not None:
                self._wait(call, source, wait)
        except RpcError as error:
            self._fail(call, error)
        except Exception:
            self._events.report_bug("request")
            self._end(call, internal_error())

    def cancel(self, call: ToolCall) -> None:
        self._end(call, None)

    def refuse(
        self, peer: Peer, server: str | None, tool: str, arguments: Raw, meta: Raw, error: RpcError
    ) -> None:
        """Record a call whose request wasn't admitted."""
        event = self._recorder.draft("tools/call", peer, tool)
        event.server = server and self._events.clean_name(server)
        self._recorder.refused(event, error, arguments, meta)

    async def result_of(self, call: ToolCall) -> Raw:
        """For callers that would rather wait."""
        waiter = Waiter()
        self.submit(call, lambda call, answer: waiter(answer))
        return (await waiter.wait(partial(self.cancel, call))).unwrap()

    async def content_of(self, call: ToolCall) -> Content:
        """Like `result_of`, but a result that says that the tool failed is raised too."""
        result = await self.result_of(call)
        content = peek(result, Content) or Content()
        if content.is_error is True:
            server = WORKFLOWS if call.server is None else call.server.name
            if len(result) > LONGEST_REMARK:
                reason, blocks = call.request.peer.redactor.opening(result), []
            else:
                reason, blocks = content.text or "no reason given", content.blocks
            raise McpdError(
                Kind.TOOL_ERROR,
                f"Tool '{call.name}' of server '{server}' failed: {reason}",
                hint="Correct what the tool complains of, and call it again.",
                server=server,
                outcome=call.outcome,
                details={"content": blocks},
            )
        return content

    # The same stages for a call that has to wait.

    def _wait(self, call: ToolCall, source: ToolSource, wait: Wait | None) -> None:
        scope = trio.CancelScope()
        call.stop = scope.cancel
        self._tasks.start_temporary(
            "request",
            partial(self._proceed, call, source, wait, scope),
            on_bug=partial(self._end, call, internal_error()),
        )

    async def _proceed(
        self, call: ToolCall, source: ToolSource, wait: Wait | None, scope: trio.CancelScope
    ) -> None:
        # A task that is already awake when its call is cancelled runs on to its next wait, so
        # each wait is followed by a look at whether the call is still open.
        try:
            with scope:
                await self._admit_step(call)
                while call.on_answer is not None:
                    if wait is not None:
                        await wait.until()
                        await trio.lowlevel.checkpoint_if_cancelled()
                    target = source.find(call) or await source.discover(call)
                    wait = None if call.on_answer is None else self._check_and_send(call, target)
                    if wait is None:
                        break
        except RpcError as error:
            self._fail(call, error)

    async def _admit_step(self, call: ToolCall) -> None:
        # A nested run takes no slot, since the calls that it makes do.
        if call.parent is None or call.server_name == WORKFLOWS:
            return None
        with trio.move_on_after(call.timeout or math.inf):
            await call.parent.steps.acquire()
            if call.on_answer is None:
                return call.parent.steps.release()
            call.holds_slot = True
            return None
        raise McpdError(
            Kind.TIMEOUT,
            f"The caller's quota had no room for this call within {call.timeout:g} s.",
            hint="Lower `concurrency`, or raise the quota in [daemon.limits].",
        )

    # What both have in common.

    def _check_and_send(self, call: ToolCall, target: Target) -> Wait | None:
        """Return what the call has to wait for, if it was neither sent nor turned away."""
        tool = target.tool
        if call.tool is None:
            call.event.tool = tool.label
            self._recorder.tool_called(call.event, call.params)
        call.tool = tool
        if tool.checks is None or tool.checks.edition != self._edition:
            tool.checks = CompiledChecks(self._checks, tool, self._edition)
        checks: SelectedChecks = (
            tool.checks.restricted if call.is_restricted() else tool.checks.usual
        )
        call.must_ask = None  # the policy may have changed during a wait
        for check in checks.before:
            verdict = check(call, tool)
            if verdict is None:
                continue
            if isinstance(verdict, Wait):
                return verdict
            if isinstance(verdict, RpcError):
                raise verdict
            self._finish(call, verdict)
            return None
        call.passed_at, call.result_checks = perf_counter(), checks.after
        target.send(call, self._review_and_finish if checks.after else self._finish)
        return None

    def _review_and_finish(self, call: ToolCall, answer: Answer) -> None:
        task, call.task = call.task, None
        if task is None:
            answer = self._reviewed(call, answer)
        else:
            task.review = lambda result: self._reviewed(call, Reply(result))
        self._finish(call, answer)

    def _reviewed(self, call: ToolCall, answer: Answer) -> Answer:
        try:
            for check in call.result_checks:
                if isinstance(answer, Reply) and answer.result and call.tool is not None:
                    answer = check(call, call.tool, answer.result) or answer
        except Exception:  # this runs in the server's task, which must not pay for it
            self._events.report_bug("request")
            answer = internal_error()
        return answer

    def _fail(self, call: ToolCall, error: RpcError) -> None:
        if error.code == Kind.DENIED and call.outcome == "not_sent":
            call.event.refused = True
        if call.tool is None and (call.server is None or not isinstance(error, McpdError)):
            call.event.refused = True  # as opposed to a server that couldn't be started
            if call.event.server is None and call.server_name is not None:
                call.event.server = self._events.clean_name(call.server_name)
        self._finish(call, error)

    def _end(self, call: ToolCall, answer: Answer) -> None:
        """Finish it from outside, and stop whatever it was waiting for."""
        stop = call.stop
        try:
            self._finish(call, answer)
        finally:
            if stop is not None:
                stop()

    def _finish(self, call: ToolCall, answer: Answer) -> None:
        on_answer, params = call.on_answer, call.params
        if on_answer is None:
            return
        sent_at = call.passed_at if call.relay is None else call.relay.written_at
        call.on_answer, call.stop, call.params = None, None, {}
        if call.holds_slot and call.parent is not None:
            call.parent.steps.release()
        if call.tool is None:
            self._recorder.tool_called(call.event, params)
        ending = Ending(call.event, answer, call.server, call.began, sent_at, params)
        if isinstance(answer, Reply):
            self._recorder.ended_soon(ending)
        else:  # its session may be closing, and take the secrets to be redacted along
            self._recorder.ended(ending)
        on_answer(call, answer)
