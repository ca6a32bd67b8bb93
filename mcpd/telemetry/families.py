"""The metrics that every server has, in Prometheus's text format.

Hundreds of servers make tens of thousands of series. prometheus_client spells out the labels of
each on every scrape, and holds the GIL against the event loop meanwhile. These spell them once.
Only the loop writes to a series, so none needs a lock; a scrape's thread reads copies.
"""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Literal, TypeVar

Labels = tuple[str, ...]

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class Number:
    __slots__ = ("_sample", "value")

    def __init__(self, name: str, labels: Mapping[str, str]) -> None:
        self._sample = _sample(name, labels)
        self.value = 0

    def inc(self) -> None:
        self.value += 1

    def set(self, value: int) -> None:
        self.value = int(value)

    def render(self) -> str:
        return f"{self._sample} {self.value}\n"


class Distribution:
    __slots__ = ("_bounds", "_counts", "_samples", "_sum")

    def __init__(self, name: str, labels: Mapping[str, str], bounds: Sequence[float]) -> None:
        edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
        self._samples = [_sample(f"{name}_bucket", {**labels, "le": edge}) for edge in edges]
        self._samples += _sample(f"{name}_count", labels), _sample(f"{name}_sum", labels)
        self._bounds = bounds
        self._counts = [0] * len(edges)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def render(self) -> str:
        buckets = list(accumulate(self._counts))
        lines = zip(self._samples, (*buckets, buckets[-1], self._sum), strict=True)
        return "".join([f"{sample} {value}\n" for sample, value in lines])


Series = TypeVar("Series", Number, Distribution)


class Family(dict[Labels, Series]):
    """A metric whose first label is `server`. A series begins when it is first looked up."""

    def __init__(
        self,
        kind: Literal["counter", "gauge", "histogram"],
        name: str,
        text: str,
        labels: Labels,
        make: Callable[[str, Mapping[str, str]], Series],
    ) -> None:
        self._name = f"mcpd_{name}"
        self._head = f"# HELP {self._name} {text}\n# TYPE {self._name} {kind}\n"
        self._labels = ("server", *labels)
        self._make: Callable[[str, Mapping[str, str]], Series] = make
        self._of_server: dict[str, set[Labels]] = {}

    def __missing__(self, labels: Labels) -> Series:
        named = dict(zip(self._labels, labels, strict=True))
        self._of_server.setdefault(labels[0], set()).add(labels)
        return self.setdefault(labels, self._make(self._name, named))

    def start(self, series: Iterable[Labels]) -> None:
        for labels in series:
            self[labels]

    def remove(self, server: str, but: Container[str] = ()) -> None:
        """Drop a server's series, `but` those with one of these as their second label."""
        for labels in self._of_server.pop(server, ()):
            if len(labels) > 1 and labels[1] in but:
                self._of_server.setdefault(server, set()).add(labels)
            else:
                del self[labels]

    def render(self) -> str:
        return self._head + "".join([series.render() for series in list(self.values())])


def counter(name: str, text: str, *labels: str) -> Family[Number]:
    return Family("counter", name, text, labels, Number)


def gauge(name: str, text: str, *labels: str) -> Family[Number]:
    return Family("gauge", name, text, labels, Number)


def histogram(name: str, text: str, *labels: str, bounds: Sequence[float]) -> Family[Distribution]:
    return Family("histogram", name, text, labels, partial(Distribution, bounds=bounds))


def _sample(name: str, labels: Mapping[str, str]) -> str:
    pairs = (f'{key}="{value.translate(_ESCAPES)}"' for key, value in sorted(labels.items()))
    return f"{name}{{{','.join(pairs)}}}"
