import json
import math
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from mcpd.protocol import scanning
from mcpd.protocol.steps import finish
from tests.rig import seeded

AWKWARD = ['"', "\\", "[", "}", ",", "NaN", "-Infinity", "\\ud800", "😀", "é", "\n", "u"]
AWKWARD += ["\t", "\r", "\b", "\f", "/", "x" * 13]
texts = st.lists(st.sampled_from(AWKWARD), max_size=12).map("".join)
damage = st.sampled_from(["\ud83d", "\ude00", "\ud83d😀", math.nan, -math.inf, math.inf])
window_sizes = st.integers(32, 64)


def encoded(value, ascii_only=True):
    return json.dumps(value, ensure_ascii=ascii_only).encode()


@seeded
@given(st.lists(texts, min_size=1), st.booleans(), window_sizes)
def test_no_scan_depends_on_where_the_windows_fall(strings, ascii_only, size):
    data = encoded([[[text]] for text in strings], ascii_only)
    with patch.object(scanning, "WINDOW", size):
        assert b"".join(scanning.windows(data)) == data
        assert finish(scanning.measure(data)) == scanning.Extent(3, 1 + 3 * len(strings))
        assert finish(scanning.is_utf8(data))
        assert finish(scanning.repair(data)) == data
        plain = ", ".join(f'[["{text}"]]' for text in strings)
        assert "".join(scanning.unescaped(data)) == f"[{plain}]"


@seeded
@given(st.lists(texts | damage), window_sizes)
def test_repair_in_windows_is_repair_of_the_whole(items, size):
    data = encoded(items)
    whole = finish(scanning.repair(data))
    with patch.object(scanning, "WINDOW", size):
        assert finish(scanning.repair(data)) == whole


@seeded
@given(st.lists(st.sampled_from([b"\\", b"\\u", b"\\ud83d", b"d", b"-", b"N", b"\x80", b"\xf0"])))
def test_windows_make_headway_through_anything(pieces):
    data = b"".join(pieces) * 10
    with patch.object(scanning, "WINDOW", 32):
        for window in scanning.windows(data):
            assert window or not data
