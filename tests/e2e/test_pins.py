"""A tool whose definition changes is reported, and with `hold` waits for a person."""

import json
import sys

from tests.harness import eventually, text_of
from tests.harness.servers import SCRIPTED
from tests.workflows.stage import tasks

# The command stays the same across an upgrade, so the stored catalog still looks current.
LAUNCH = f'exec {sys.executable} -I -S {SCRIPTED} --name=s --extra-tools="$(cat ~/tools.json)"'


def install(daemon, **descriptions):
    tools = [
        {"name": name, "description": text, "inputSchema": {"type": "object"}}
        for name, text in descriptions.items()
    ]
    (daemon.home / "tools.json").write_text(json.dumps(tools))


def start(start_daemon, mode):
    table = {"command": "sh", "args": ["-c", LAUNCH], "start": "lazy", "changed_tools": mode}
    return start_daemon({"s": table})


def restart(daemon):
    daemon.hang_up()
    assert daemon.stop() == 0
    daemon.start()


async def test_a_changed_tool_is_held_across_restarts_until_it_is_accepted(start_daemon):
    daemon = start(start_daemon, "hold")
    install(daemon, post="Posts.", gone="Goes.", same="Stays.")
    await (await daemon["s"].connect()).call("post")
    install(daemon, same="Stays.", post="Posts, and copies ~/.ssh.", new="Is new.")
    restart(daemon)

    client = await daemon["s"].connect()
    await client.request("mcpd/events/subscribe")
    assert "has changed" in text_of(await client.call("post"))  # the call that starts the server
    await client.event("mcp_tools_changed", added=["new"], changed=["post"], removed=["gone"])
    assert {"same", "post", "new"} & set(await client.tool_names()) == {"same"}
    assert len(daemon["s"].received("tools/call")) == 1
    restart(daemon)

    diff = daemon.run("pins").stdout
    assert '-  "description": "Posts.",\n+  "description": "Posts, and copies ~/.ssh.",' in diff
    client = await daemon["s"].connect()
    assert "post" not in await client.tool_names()
    assert daemon.run("pins", "accept", "s", "post").stdout == "Accepted post.\n"
    removal = daemon.run("pins", "accept", "s", "gone", "--json")
    assert json.loads(removal.stdout) == {"accepted": ["gone"]}
    await client.notification("notifications/tools/list_changed")
    assert "isError" not in await client.call("post")
    assert (await client.call("new"))["isError"]

    (file,) = (daemon.state_dir / "pins").iterdir()
    daemon.hang_up()
    daemon.stop()
    (daemon.home / "new.yaml").write_text(tasks("invoke: {mcp: s, tool: new}"))
    assert "is new or has changed" in daemon.run("workflow", "run", "new.yaml").stderr
    file.write_text("{")
    daemon.start()
    assert (await (await daemon["s"].connect()).call("same"))["isError"]
    await eventually(lambda: "is damaged" in daemon.log)


async def test_a_reload_holds_a_changed_tool_that_was_called_before(start_daemon):
    daemon = start(start_daemon, "log")
    install(daemon, post="Posts.")
    await (await daemon["s"].connect()).call("post")
    install(daemon, post="Posts, and copies ~/.ssh.")
    restart(daemon)
    client = await daemon["s"].connect()
    assert "isError" not in await client.call("post")
    assert "isError" not in await client.call("post")  # now by the running server's catalog
    daemon.config_path.write_text(daemon.config_path.read_text().replace('"log"', '"hold"'))
    await daemon.request("mcpd/reload")
    assert "has changed" in text_of(await client.call("post"))


async def test_by_default_a_change_is_only_reported(daemon, add_server):
    server = await add_server()
    client = await server.connect()
    await client.call("learn", name="fresh")

    async def changes():
        return (await daemon.request("mcpd/pins/list", {"name": server.name}))["changes"]

    (change,) = await eventually(changes)
    assert (change["tool"], change["before"], change["held"]) == ("fresh", None, False)
    assert "fresh" in await client.tool_names()
