"""The states of an instance, and every way between them.

Three things are kept apart. The *goal* is what people and callers want. The *state* is what is
true: `ready` means that the server has answered, not that a process exists. A *trigger* is
something that happened. Whoever changes the goal only interrupts the instance's restart loop;
that loop alone fires triggers, so a stop cuts a start or a backoff short without a race.
"""

from enum import Enum, StrEnum, auto


class State(StrEnum):
    """From the healthiest down: a server with several instances reports the first that applies."""

    READY = auto()
    STARTING = auto()
    BACKOFF = auto()
    FAILED = auto()
    STOPPING = auto()
    IDLE = auto()
    STOPPED = auto()


class Goal(Enum):
    RUN = auto()
    REST = auto()
    """Don't run until there is a call."""
    HALT = auto()
    """Don't run until a person says so."""
    RETIRE = auto()
    """Never run again."""


class Trigger(StrEnum):
    LAUNCH = auto()
    ANSWER = auto()
    FAIL = auto()
    GIVE_UP = auto()
    WIND_DOWN = auto()
    REST = auto()
    HALT = auto()


SERVING = Goal.RUN, State.READY
"""Every call compares with this, as looking up an enum's member is slow in Python 3.11."""

_DOWN = (State.IDLE, State.STOPPED, State.BACKOFF, State.FAILED, State.STOPPING)
_UP = (State.STARTING, State.READY)

TRANSITIONS: dict[Trigger, tuple[tuple[State, ...], State]] = {
    Trigger.LAUNCH: (_DOWN, State.STARTING),
    Trigger.ANSWER: ((State.STARTING,), State.READY),
    Trigger.FAIL: (_UP, State.BACKOFF),
    Trigger.GIVE_UP: (_UP, State.FAILED),
    Trigger.WIND_DOWN: (_UP, State.STOPPING),
    Trigger.REST: (_DOWN, State.IDLE),
    Trigger.HALT: (_DOWN, State.STOPPED),
}


def advance(state: State, trigger: Trigger) -> State:
    sources, target = TRANSITIONS[trigger]
    if state not in sources:
        raise ValueError(f"an instance that is {state} can't {trigger}")
    return target
