from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import trio

from mcpd.connection import pacing
from tests.rig import virtual


@contextmanager
def slow_steps():
    """Every step takes a second, and the loop is idle only for as long as the test says."""
    clocks = SimpleNamespace(idled=0)
    with patch.multiple(pacing, perf_counter=count().__next__, _idled=lambda: clocks.idled):
        yield clocks


@virtual
async def test_many_jobs_take_turns_and_rest_after_each_slice():
    pacer, steps = pacing.Pacer(), []

    def job(name):
        for _ in range(3):
            steps.append((trio.current_time(), name))
            yield

    with slow_steps():
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(pacer.run, job(name))
    moments, names = zip(*steps, strict=True)
    assert len(set(moments)) == 9
    assert set(names[:4]) == set("abc")


@pytest.mark.parametrize(("idled", "rested"), [(0, pacing.LONGEST_REST), (1, 0)])
@virtual
async def test_a_job_rests_for_the_last_one_unless_the_loop_has_idled_since(idled, rested):
    with slow_steps() as clocks:
        pacer = pacing.Pacer()
        await pacer.run(iter(()))
        clocks.idled += idled
        await pacer.run(iter(()))
    assert trio.current_time() == pytest.approx(rested)
