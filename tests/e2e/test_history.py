"""What is recorded of calls and of servers' output, and who may read it."""

import json
import shlex

import psutil
import pytest

from tests.harness import Daemon, eventually, scripted

SECRET = "hunter2-0123456789"
BROKERS = {name: f"{name}-0123456789abcdef" for name in ("north", "south")}
SERVERS = {
    "chat": scripted(env={"CHAT_TOKEN": SECRET}),
    "own": scripted(sharing="session"),
    "frail": scripted(start="lazy"),
}


@pytest.fixture(scope="module")
def module_daemon():
    daemon = Daemon(SERVERS, {"log_arguments": True, "log_results": True, "audit_log": "audit"})
    with daemon.config_path.open("a") as file:
        for name, token in BROKERS.items():
            file.write(f'[tokens.{name}]\nrole = "broker"\ntoken = "{token}"\n')
    with daemon:
        yield daemon


async def calls(reader, **filters):
    return (await reader.request("mcpd/history", filters))["calls"]


def failure(text):
    return {"content": [{"type": "text", "text": text}], "isError": True}


async def test_replies_that_are_read_together_are_recorded_in_their_order(daemon):
    watcher, client = await daemon.connect(), await daemon["chat"].connect()
    await client.call("echo", text="warm")
    await watcher.request("mcpd/events/subscribe")
    server = psutil.Process(daemon["chat"].pids()[-1])
    earlier = len(daemon["chat"].received("tools/call"))
    server.suspend()
    await client.begin("resources/read", {"uri": "chat://items/1"})
    await calls(client)  # this waits for a thread, so what came before has been written
    await client.begin_call("echo", text="good")
    await client.begin_call("raw", chunks=['{"jsonrpc":"2.0","id":@ID}\n'])
    await client.begin_call("wait")
    await calls(client)
    with daemon.paused():
        server.resume()
        await daemon["chat"].receives("tools/call", earlier + 3)
    read = await watcher.event("mcp_resource_read")
    good = await watcher.event("mcp_tool_responded", tool="echo")
    malformed = await watcher.event("mcp_tool_responded", tool="raw")
    assert read["seq"] < good["seq"] < malformed["seq"]


async def test_each_way_to_fail_leaves_its_reason(daemon):
    client = await daemon.connect("unix", name="window")
    await client.initialize()
    await client.call("chat__echo", text="fine")
    await client.call("chat__reply", result=failure(f"no such\ntable {SECRET}"))
    await client.failed_call("chat__refuse", error={"code": 7, "message": "out of paper"})
    await client.call("chat__add", a="one")
    await client.failed_call("chat__nonesuch")
    await client.refusal("mcpd/invoke", {"mcp": "nobody", "tool": "echo"})
    await client.failed_call("frail__crash", last_words="disk on fire")

    *failed, fine = await calls(daemon, client="window")
    assert failed == await calls(daemon, client="window", failed=True)
    assert (fine["outcome"], fine["error"], fine["arguments"]) == ("ok", None, {"text": "fine"})
    assert fine["app"] == "tests"
    assert fine["result"]["content"][0]["text"] == "fine"
    expected = [
        ("frail", "crash", "server_crashed", True, "disk on fire"),
        ("nobody", "echo", "server_unknown", False, "no server named"),
        ("chat", "nonesuch", "error", False, "nonesuch"),
        ("chat", "add", "error", False, "Invalid arguments"),
        ("chat", "refuse", "error", True, "out of paper"),
        ("chat", "reply", "error", True, "no such table [redacted]"),
    ]
    for call, (*facts, reason) in zip(failed, expected, strict=True):
        assert [call[key] for key in ("server", "tool", "outcome", "sent")] == facts
        assert reason in call["error"]
        assert (call["waitMs"] < call["durationMs"]) == call["sent"]
    assert not [
        it for it in daemon.state_dir.glob("history*") if SECRET.encode() in it.read_bytes()
    ]


async def test_a_broker_reads_its_own_sessions_without_their_values(daemon):
    brokers = {name: await daemon.connect(token=token) for name, token in BROKERS.items()}
    for name, broker in brokers.items():
        opening = {"servers": ["chat"], "id": "reused", "userId": name}
        tenant = await daemon.connect(
            token=(await broker.request("mcpd/sessions/open", opening))["token"]
        )
        await tenant.call("chat__reply", result=failure("my diagnosis"))
        await tenant.failed_call("chat__refuse", error={"code": 7, "message": "my diagnosis"})
        await tenant.call("chat__add", a="my diagnosis", b=1)
        assert (await tenant.refusal("mcpd/history")).data["kind"] == "forbidden"
        await broker.request("mcpd/sessions/close", {"id": "reused"})
    for name, broker in brokers.items():
        assert [it["userId"] for it in await calls(broker, session="reused")] == [name] * 3
    seen = await calls(daemon, session="reused", failed=True)
    assert len(seen) == 6 and all(it["error"] for it in seen)
    assert "diagnosis" not in json.dumps(seen) + (daemon.home / "audit").read_text()


async def test_a_broker_reads_its_own_sessions_runs(daemon):
    task = {"id": "one", "invoke": {"mcp": "chat", "tool": "echo"}}
    text = json.dumps({"schema": "mcpd/workflow@1", "name": "kept", "tasks": [task]})
    await daemon.request("mcpd/workflows/save", {"name": "kept", "text": text})
    north, south = [await daemon.connect(token=token) for token in BROKERS.values()]
    opening = {"servers": ["chat"], "workflows": ["kept"]}
    session = await north.request("mcpd/sessions/open", opening)
    await (await daemon.connect(token=session["token"])).call("workflow__kept")
    (run,) = (await north.request("mcpd/workflows/runs"))["runs"]
    named = {"runId": run["runId"]}
    assert (await north.request("mcpd/workflows/show", named))["workflow"] == "kept"
    assert [it["tool"] for it in await calls(north, **named)] == ["kept", "echo"]
    assert await south.request("mcpd/workflows/runs") == {"runs": []}
    assert "no run" in (await south.refusal("mcpd/workflows/show", named)).message


async def test_a_refusal_and_a_run_s_steps_are_found(daemon):
    broker = await daemon.connect(token=BROKERS["north"], name="stray")
    await broker.failed_call("chat__echo")
    (refused,) = await calls(daemon, server="chat", limit=1)
    assert (refused["tool"], refused["outcome"]) == ("echo", "forbidden")

    task = {"id": "one", "invoke": {"mcp": "chat", "tool": "echo"}}
    text = json.dumps({"schema": "mcpd/workflow@1", "name": "once", "tasks": [task]})
    report = await daemon.request("mcpd/workflows/run", {"text": text})
    (step,) = await calls(daemon, runId=report["runId"], server="chat")
    assert (step["workflow"], step["taskId"]) == ("once", "one")


@pytest.mark.parametrize("filters", [{"sever": "chat"}, {"since": "soon"}, {"cursor": "x"}])
async def test_a_bad_filter_is_named(daemon, filters):
    error = await (await daemon.connect()).refusal("mcpd/history", filters)
    assert error.code == -32602 and next(iter(filters)) in error.message


async def test_a_session_s_lines_are_followed(daemon):
    admin, tenants = await daemon.connect(), {}
    for name in ("ann", "bob"):
        session = await daemon.request("mcpd/sessions/open", {"servers": ["own"], "id": name})
        tenants[name] = await daemon.connect(token=session["token"])
        await tenants[name].call("own__complain", text=f"before, from {name}\n")
    await eventually(
        lambda: "[own session ann] before" in daemon.run("logs", "--since", "1h").stdout
    )
    following = await admin.begin("mcpd/logs", {"server": "own", "session": "ann", "follow": True})
    for expected in ("before, from ann", "after, from ann"):
        (line,) = (await admin.notification("mcpd/logs/lines", requestId=following))["lines"]
        assert (line["session"], line["text"]) == ("ann", expected)
        for name in ("bob", "ann"):
            await tenants[name].call("own__complain", text=f"after, from {name}\n")


async def test_a_trace_shows_both_directions_without_secrets(daemon, listener):
    admin, client = await daemon.connect(listener), await daemon.connect()
    tracing = await admin.begin("mcpd/trace", {"server": "chat"})
    await admin.notification("mcpd/trace/messages", requestId=tracing, messages=[])
    await client.call("chat__echo", text=SECRET)
    seen = {}
    while "received" not in seen:
        for traced in (await admin.notification("mcpd/trace/messages"))["messages"]:
            if "[redacted]" in json.dumps(traced):
                seen[traced["direction"]] = traced["message"]
    assert seen["sent"]["params"]["arguments"] == {"text": "[redacted]"}
    assert seen["sent"]["id"] == seen["received"]["id"]
    await admin.cancel(tracing)


async def test_logs_outlast_the_daemon_which_waits_for_no_follower(daemon):
    admin = await daemon.connect("unix")
    await admin.call("chat__complain", text=f"unfinished {SECRET}")
    tracing = await admin.begin("mcpd/trace")
    await admin.notification("mcpd/trace/messages")
    daemon.process.terminate()
    assert await admin.result(tracing) == {}
    daemon.hang_up()
    daemon.process.wait()
    assert "unfinished [redacted]" in await daemon.start()["chat"].logs()


async def test_the_command_explains_a_call_and_repeats_it_after_a_restart(daemon):
    text = "it's \x1b[2J\u202e $(gone)"
    await (await daemon.connect(name="old")).call("chat__reply", result=failure(text))
    daemon.hang_up()
    daemon.stop()
    listed = daemon.run("history", "--failed", "--since", "yesterday", "-n", "1").stdout
    assert "it's \\x1b[2J\\u202e $(gone)" in listed
    call_id = listed.splitlines()[1].split()[0]
    daemon.start()
    line = daemon.run("history", call_id).stdout.splitlines()[-1]
    assert daemon.run(*shlex.split(line)[1:]).returncode == 1
    new, old = await calls(daemon, tool="reply", limit=2)
    assert new["arguments"] == old["arguments"] == {"result": failure(text)}
    assert new["callId"] > old["callId"] == int(call_id)
