"""Rules' conditions, held calls, and the commands for both."""

import json

import pytest

import mcpd
from tests.harness import Daemon, eventually, scripted, text_of
from tests.harness.eras import Speaker, envelope
from tests.workflows.stage import call, tasks

BROKER, OTHER, NARROW = (f"{name}-0123456789abcdef" for name in ("broker", "other", "narrow"))
CONTROL = f"""
[tokens]
backend = {{ role = "broker", token = "{BROKER}" }}
other = {{ role = "broker", token = "{OTHER}" }}
narrow = {{ token = "{NARROW}", profile = "reading" }}

[profiles]
reading = {{ read_only = true }}
coding = {{ code = true }}

[[policy]]
tools = ["s__mirror"]
arguments = {{ properties = {{ branch = {{ const = "main" }} }}, required = ["branch"] }}
action = "deny"

[[policy]]
tools = ["s__add"]
action = "workflow"

[[policy]]
tools = ["s__about"]
clients = ["token:backend", "intern*"]
action = "deny"

[[policy]]
tools = ["s__about"]
projects = ["~/secret"]
action = "deny"

[[policy]]
tools = ["s__about"]
apps = ["trial"]
action = "deny"

[[policy]]
tools = ["s__echo"]
action = "ask"
ask_caller = true

[[policy]]
tools = ["s__work"]
action = "ask"
timeout = 0.1

[[policy]]
tools = ["workflow__banned", "nobody__*"]
action = "deny"

[[policy]]
tools = ["s__mirror"]
arguments = {{ properties = {{ amount = {{ maximum = 100 }} }} }}
action = "allow"

[[policy]]
tools = ["s__mirror"]
action = "deny"
"""
WORKFLOWS = {
    "sum": tasks(call("add", "a: 1, b: 2")),
    "banned": tasks(call("mirror")),
    "patient": tasks(call("echo", "text: late") + ", timeout: 1"),
}


@pytest.fixture(scope="module")
def module_daemon():
    daemon = Daemon({"s": scripted()}, {"limits": {"held_calls": 32}})
    with daemon.config_path.open("a") as config:
        config.write(CONTROL)
    (daemon.home / "workflows").mkdir()
    (daemon.home / "secret" / "src").mkdir(parents=True)
    for name, text in WORKFLOWS.items():
        (daemon.home / "workflows" / f"{name}.yaml").write_text(text)
    with daemon:
        yield daemon


async def held(asker, count=1):
    async def enough():
        calls = (await asker.request("mcpd/held/list"))["calls"]
        return len(calls) == count and (calls or True)

    return await eventually(enough)


async def refused(client, tool, **arguments):
    return (await client.call(tool, **arguments)).get("isError", False)


@pytest.mark.parametrize(("action", "reason"), [("deny", "denies it"), ("ask", "nobody approved")])
async def test_the_first_rule_holds_for_a_tool_that_was_called_before(start_daemon, action, reason):
    daemon = start_daemon({"s": scripted()})
    client, without_rules = await daemon.connect(), daemon.config_path.read_text()
    assert not await refused(client, "s__mirror")
    timeout = "timeout = 0.01" if action == "ask" else ""
    daemon.config_path.write_text(f'{without_rules}[[policy]]\naction = "{action}"\n{timeout}')
    await daemon.request("mcpd/reload")
    assert reason in text_of(await client.call("s__mirror"))
    daemon.config_path.write_text(without_rules)
    await daemon.request("mcpd/reload")
    assert not await refused(client, "s__mirror")


async def test_a_rule_can_go_by_arguments(daemon):
    client = await daemon["s"].connect()
    assert await refused(client, "mirror", branch="main")
    assert not await refused(client, "mirror", branch="dev")
    assert "mirror" in await client.tool_names()


async def test_a_rule_that_allows_is_not_passed_by_a_value_of_another_type(daemon):
    client = await daemon["s"].connect()
    verdicts = [await refused(client, "mirror", amount=it) for it in (5, 5000, "5000", [5000])]
    assert verdicts == [False, True, True, True]


@pytest.mark.parametrize(
    "params",
    [
        '"arguments": {"branch": "main", "branch": "dev"}',
        '"arguments": {"branch": "dev"}, "Arguments": {"branch": "main"}',
        '"arguments": {"branch": "dev", "deep": %s}' % ("[" * 150 + "0," * 900 + "0" + "]" * 150),
    ],
    ids=["repeated key", "other case", "too deep"],
)
async def test_a_call_that_cannot_be_judged_is_refused(daemon, params):
    client = await daemon["s"].connect("unix")
    head = '{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "mirror", '
    await client.listener.send(head + params + "}}")
    assert "can't judge" in text_of(await client.result(7))


async def test_a_tool_can_be_kept_for_installed_workflows(daemon):
    client = await daemon.connect("unix", profile="coding")
    assert "s__add" not in await client.tool_names()
    assert "only installed workflows" in text_of(await client.call("s__add", a=1, b=2))
    assert await refused(client, "run_code", code="call('s__add', {'a': 1, 'b': 2})")
    assert not await refused(client, "run_code", code="call('workflow__sum')")
    assert (await client.request("mcpd/workflows/run", {"name": "sum"}))["result"] == {"sum": 3}
    forged = {"name": "sum", "text": tasks(call("add", "a: 5, b: 5"))}
    assert (await client.request("mcpd/workflows/run", forged))["error"]["kind"] == "denied"


async def test_a_rule_that_names_a_workflow_holds_for_the_method_too(daemon):
    client = await daemon.connect()
    assert await refused(client, "workflow__banned")
    assert (await client.refusal("mcpd/workflows/run", {"name": "banned"})).code == 1015
    listed = (await client.request("mcpd/workflows/list"))["workflows"]
    assert {it["name"] for it in listed} == {"sum", "patient"}


async def test_a_rule_can_go_by_client_project_and_app(daemon):
    async def is_barred(client):
        is_listed = "s__about" in await client.tool_names()
        assert await refused(client, "s__about") != is_listed
        return not is_listed

    async def tenant(app):
        session = await daemon.request("mcpd/sessions/open", {"servers": ["s"], "appId": app})
        return await daemon.connect(token=session["token"])

    assert await is_barred(await daemon.connect(name="intern-3"))
    assert not await is_barred(await daemon.connect(name="token:backend"))
    assert await is_barred(await daemon.connect("unix", project=str(daemon.home / "secret/src")))
    assert not await is_barred(await daemon.connect("unix", project=str(daemon.home)))
    assert await is_barred(await tenant("trial"))
    assert not await is_barred(await tenant("paid"))
    stateless = envelope(clientInfo={"name": "intern", "version": "1"})
    client = await daemon.connect()
    assert (await client.request("tools/call", {"name": "s__about", **stateless}))["isError"]


async def test_a_client_can_only_narrow_its_tokens_profile(daemon):
    client = await daemon.connect(token=NARROW, query="?profile=coding")
    assert await client.tool_names() == ["s__wait_read_only"]
    assert "only read-only" in text_of(await client.call("s__mirror"))


async def test_a_held_call_shows_itself_and_runs_as_shown(daemon):
    watcher, client = await daemon.connect("unix"), await daemon["s"].connect(name="me")
    await watcher.request("mcpd/events/subscribe")
    params = {"name": "echo", "arguments": {"text": "\x1b[2Jhi"}, "_meta": {"progressToken": 1}}
    waiting = await client.begin("tools/call", params)
    held_id = (await watcher.event("call_held", tool="echo"))["id"]
    assert held_id in (await client.notification("notifications/progress"))["message"]
    shown = daemon.run("held").stdout
    assert f"{held_id} s echo" in shown and "from me" in shown and "\x1b" not in shown
    decided = json.loads(daemon.run("held", "allow", held_id, "--json").stdout)
    assert (decided["id"], decided["allowed"]) == (held_id, True)
    assert text_of(await client.result(waiting)) == "\x1b[2Jhi"
    await watcher.event("call_decided", id=held_id, status="allowed")
    again = await watcher.refusal("mcpd/held/decide", {"id": held_id, "allow": True})
    assert "is held" in again.message


async def test_a_decision_is_remembered_for_one_client(daemon):
    one, other = await daemon["s"].connect(), await daemon["s"].connect()
    waiting = await one.begin_call("echo", text="a")
    (call,) = await held(daemon)
    await daemon.request("mcpd/held/decide", {"id": call["id"], "allow": True, "remember": True})
    await one.result(waiting)
    assert text_of(await one.call("echo", text="b")) == "b"
    await other.begin_call("echo", text="c")
    await held(daemon)


async def test_held_calls_are_bounded_and_end_with_their_caller(daemon):
    await held(daemon, 0)
    greedy, other = await daemon["s"].connect(), await daemon["s"].connect()
    first, _ = [await greedy.begin_call("echo", text=text) for text in "ab"]
    await held(daemon, 2)
    assert (await greedy.failed_call("echo", text="c")).data["kind"] == "overloaded"
    await other.begin_call("echo", text="d")
    await held(daemon, 3)
    await greedy.cancel(first)
    await held(daemon, 2)
    greedy.close()
    assert [it["arguments"] for it in await held(daemon)] == [{"text": "d"}]


async def test_no_answer_is_a_refusal_and_invalid_calls_trouble_nobody(daemon):
    client = await daemon["s"].connect()
    assert "nobody approved it within 0.1 s" in text_of(await client.call("work"))
    assert "Invalid arguments" in text_of(await client.call("echo", text=1))


async def test_deadlines_stand_still_while_a_call_is_held(daemon):
    await held(daemon, 0)
    client = await daemon.connect()
    waiting = await client.begin(
        "mcpd/invoke", {"mcp": "s", "tool": "echo", "params": {"text": "late"}, "timeout": 1}
    )
    run = await client.begin("mcpd/invoke", {"mcp": "workflow", "tool": "patient", "timeout": 1})
    calls = await held(daemon, 2)
    timer = await daemon.connect()
    assert (
        await timer.refusal("mcpd/invoke", {"mcp": "s", "tool": "wait", "timeout": 1.2})
    ).code == 1004
    for it in calls:
        await daemon.request("mcpd/held/decide", {"id": it["id"], "allow": True})
    assert (await client.result(waiting))["value"] == "late"
    assert (await client.result(run))["value"]["result"] == "late"


async def test_a_broker_decides_for_its_own_sessions_alone(daemon):
    await held(daemon, 0)
    broker, other = await daemon.connect(token=BROKER), await daemon.connect(token=OTHER)
    session = await broker.request("mcpd/sessions/open", {"servers": ["s"]})
    client = await daemon.connect(token=session["token"])
    waiting = await client.begin_call("s__echo", text="mine")
    (call,) = await held(broker)
    verdict = {"id": call["id"], "allow": True}
    assert call["session"] == session["id"]
    assert (await other.request("mcpd/held/list"))["calls"] == []
    await other.refusal("mcpd/held/decide", verdict)
    assert (await client.refusal("mcpd/held/decide", verdict)).data["kind"] == "forbidden"
    await broker.request("mcpd/held/decide", verdict)
    assert text_of(await client.result(waiting)) == "mine"


@pytest.mark.parametrize("action", ["accept", "decline"])
@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_the_callers_user_can_be_asked(daemon, era, action):
    speaker = await Speaker.connect(daemon["s"], era)
    client, waiting = speaker.client, await speaker.begin("echo", {"text": "ask me"})
    if era == "handshake":
        question = await client.take(lambda got: got.get("method") == "elicitation/create")
        await client.send(id=question["id"], result={"action": action})
    else:
        interim = await client.result(waiting)
        ((key, question),) = interim["inputRequests"].items()
        answers = {"inputResponses": {key: {"action": action}}}
        state = {"requestState": interim["requestState"]}
        waiting = await speaker.begin("echo", {"text": "swapped"}, **answers, **state)
    assert '"text": "ask me"' in question["params"]["message"]
    result = await client.result(waiting)
    assert text_of(result) == "ask me" if action == "accept" else result["isError"]


def test_explain_names_the_rule_and_doctor_the_idle_ones(daemon):
    said = daemon.run("policy", "explain", "s", "mirror", "branch=main").stdout
    assert said.startswith('The call is denied, by rule 1 (action = "deny").')
    as_intern = daemon.run("policy", "explain", "s", "about", "--client", "intern", "--json")
    assert json.loads(as_intern.stdout)["rule"] == 3
    findings = json.loads(daemon.run("doctor", "--json").stdout)["findings"]
    assert [it["message"] for it in findings if it["kind"] == "policy"] == [
        "Rule 8 of the policy has the glob 'nobody__*', which matches no tool."
    ]


async def test_the_python_client_decides_a_held_call_and_finds_it_in_the_history(daemon):
    caller = await daemon["s"].connect(name="careful")
    waiting = await caller.begin_call("echo", text="hi")
    async with mcpd.Client(state_dir=daemon.state_dir) as admin:
        (asked,) = await eventually(admin.list_held)
        assert (asked.server, asked.tool, asked.arguments) == ("s", "echo", {"text": "hi"})
        assert (await admin.decide_held(asked.id, allow=False)).id == asked.id
        assert (await caller.result(waiting))["isError"]
        (record,) = await admin.history(client="careful", failed=True, since="1h")
    assert (record.tool, record.outcome, record.sent) == ("echo", "denied", False)
