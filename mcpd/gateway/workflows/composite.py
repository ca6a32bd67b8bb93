"""Workflows as tools: resolve and send, for the call pipeline."""

import math
from functools import partial

import trio
from msgspec import Raw

from mcpd.deferred import preload
from mcpd.gateway import routing
from mcpd.gateway.calls.call import OnAnswer, Target, ToolCall
from mcpd.gateway.workflows.nested import NestedCall, RequestedRun
from mcpd.gateway.workflows.services import RunServices
from mcpd.gateway.workflows.summary import as_result
from mcpd.protocol.errors import Kind, McpdError, RpcError, internal_error
from mcpd.protocol.messages import Reply, peek
from mcpd.protocol.names import WORKFLOWS, qualify
from mcpd.protocol.steps import finish
from mcpd.supervision.filtering import ListedTool
from mcpd.tasks import TaskSupervisor
from mcpd.workflows.model import Json, Workflow
from mcpd.workflows.report import Report

_PREFIX = qualify(WORKFLOWS, "")


class WorkflowTools:
    def __init__(self, services: RunServices, tasks: TaskSupervisor) -> None:
        self._services = services
        self._tasks = tasks

    def claims(self, call: ToolCall) -> bool:
        if call.server_name is not None:
            return call.server_name == WORKFLOWS
        return call.name.startswith(_PREFIX) and call.request.peer.directory.pinned is None

    def find(self, call: ToolCall) -> Target:
        installed, caller = self._services.installed, call.request.caller
        call.event.server = WORKFLOWS
        if isinstance(call, RequestedRun):
            tool = installed.as_tool(call.requested, checked=False)
            return _WorkflowTarget(call.requested, tool, self._services, self._tasks)
        if call.server_name is not None:
            workflow = installed.find(call.name, caller)
        else:
            workflows = installed.by_tool_name(caller)
            if call.name not in workflows:
                raise finish(routing.unknown("tool", call.name, workflows))
            workflow = workflows[call.name]
        return _WorkflowTarget(workflow, installed.as_tool(workflow), self._services, self._tasks)

    async def discover(self, call: ToolCall) -> Target:
        return self.find(call)


class _WorkflowTarget:
    def __init__(
        self, workflow: Workflow, tool: ListedTool, services: RunServices, tasks: TaskSupervisor
    ) -> None:
        self.tool = tool
        self._workflow = workflow
        self._services = services
        self._tasks = tasks

    def send(self, call: ToolCall, on_answer: OnAnswer) -> None:
        if isinstance(call, NestedCall):
            return call.let_through(self._workflow, partial(on_answer, call))
        scope = trio.CancelScope()
        call.stop = scope.cancel
        run = partial(self._run, call, call.arguments, scope, on_answer)
        self._tasks.start_temporary("run", run, on_bug=partial(on_answer, call, internal_error()))

    async def _run(
        self,
        call: ToolCall,
        arguments: Raw,
        scope: trio.CancelScope,
        on_answer: OnAnswer,
    ) -> None:
        try:
            with scope:
                report = await self._report_of(call, peek(arguments, object))
                call.outcome = "completed" if report.error is None else report.error.outcome
                on_answer(call, Reply(as_result(report, call.request.caller.redactor)))
        except RpcError as error:
            on_answer(call, error)

    async def _report_of(self, call: ToolCall, inputs: Json) -> Report:
        await preload("mcpd.gateway.workflows.host")
        from mcpd.gateway.workflows.host import WorkflowHost

        host = WorkflowHost(self._services, call.request, self._workflow, call)
        await trio.lowlevel.checkpoint_if_cancelled()
        with call.request.clock.move_on_after(call.time_left or math.inf):
            return await host.run(inputs)
        raise McpdError(
            Kind.TIMEOUT,
            f"Workflow '{self._workflow.name}' didn't finish within {call.timeout:g} s,"
            " so its run was cancelled.",
            hint="`mcpd workflow runs` shows how far it got. If it needs longer, raise `timeout`.",
            server=WORKFLOWS,
            outcome="unknown",
        )
