import socket
from contextlib import ExitStack

import pytest
import trio
import trio.testing

from mcpd.listeners.wire import Wire
from mcpd.poller import open_poller


@pytest.fixture
async def poller():
    bugs = []
    async with open_poller(lambda *bug: bugs.append(bug)) as poller:
        yield poller
    assert not bugs


@pytest.fixture
def connect():
    """Gives our end as a `Wire`, and the other as a socket that has sent `packets`."""

    def connect(*packets):
        ours, theirs = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
        for packet in packets:
            theirs.send(packet)
        return Wire(ours, 1), theirs

    with ExitStack() as stack:
        yield connect


async def test_nothing_is_read_after_the_handler_has_returned(poller, connect):
    wire, _ = connect(b"first", b"second")
    assert await poller.attend(wire, bytes) == b"first"
    assert wire.receive_nowait() == b"second"


async def test_nothing_is_read_after_the_owner_was_cancelled(poller, connect):
    wire, _ = connect(b"first", b"second")
    with trio.CancelScope() as scope:
        await poller.attend(wire, lambda _: scope.cancel() or "too late")
    assert scope.cancelled_caught
    assert wire.receive_nowait() == b"second"


async def test_a_handlers_fault_is_its_owners_alone(poller, connect):
    with pytest.raises(ValueError, match="invalid literal"):
        await poller.attend(connect(b"x")[0], int)
    assert await poller.attend(connect(b"1")[0], int) == 1


async def test_a_job_runs_once_after_all_that_arrived_together(poller, connect, nursery):
    seen, done = [], trio.Event()

    def job():
        seen.append("job")
        done.set()

    def handle(data):
        seen.append(poller.after_round(job))

    pairs = [connect() for _ in range(3)]
    for wire, _ in pairs:
        nursery.start_soon(poller.attend, wire, handle)
    await trio.testing.wait_all_tasks_blocked()
    assert not poller.after_round(job)
    for _, theirs in pairs:
        theirs.send(b"x")
    await done.wait()
    assert seen == [True, True, True, "job"]
    nursery.cancel_scope.cancel()


async def test_input_without_end_leaves_other_tasks_their_turn(poller, connect):
    wire, theirs = connect(b"x")

    def send_more(data):
        theirs.send(data)

    with trio.move_on_after(0.01) as scope:
        await poller.attend(wire, send_more)
    assert scope.cancelled_caught


async def test_work_is_put_off_past_its_own_read_and_not_past_the_next(poller, connect):
    (wire, _), done = connect(b"first", b"second"), []

    def handle(data):
        poller.after_read(lambda: done.append(b"after " + data))
        done.append(data)
        return data == b"second" or None

    await poller.attend(wire, handle)
    poller.after_read(lambda: done.append(b"at once"))
    assert done == [b"first", b"after first", b"second", b"after second", b"at once"]
