import pytest

from mcpd.listeners.http.parser import RequestParser


@pytest.mark.parametrize(("version", "kept"), [(b"1.0", False), (b"1.1", True)])
def test_declining_an_upgrade_keeps_the_connection_only_if_its_version_would(version, kept):
    parser = RequestParser()
    offer = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    parser.feed(b"POST / HTTP/%b\r\n%bContent-Length: 2\r\n\r\n{}" % (version, offer))
    assert [(it.body, it.keep_alive) for it in parser.arrivals] == [(b"{}", kept)]


def post(body, length=None, more=b""):
    length = b"%d" % len(body) if length is None else length
    return b"POST /mcp HTTP/1.1\r\nHost: h\r\ncontent-length: %b\r\nAccept: a\r\n%b\r\n%b" % (
        length,
        more,
        body,
    )


def read(chunks):
    parser = RequestParser()
    for chunk in chunks:
        parser.feed(chunk)
    return list(parser.arrivals), parser.midway, parser.fault is None


def test_a_repeated_head_is_not_parsed_again(monkeypatch):
    parser = RequestParser()
    parser.feed(post(b"1") + post(b"2"))
    monkeypatch.setattr(parser, "_feed", pytest.fail)
    parser.feed(post(b"three"))
    assert [it.body for it in parser.arrivals] == [b"1", b"2", b"three"]


@pytest.mark.parametrize(
    "reads",
    [
        [post(b"")],
        [post(b"a\r\nAccept: a\r\n\r\nb")],
        [post(b"a") + post(b"b")],
        [post(b"ab", b"3"), b"c", post(b"d")],
        [post(b"", b"%d" % len(post(b"hidden"))), post(b"hidden")],
        [post(b"a") + b"PO", post(b"b")],
        [post(b"").partition(b"\r\nAccept")[0]],
        [b"\r\n", post(b"a")],
        [post(b"a", b"+1")],
        [post(b"a", b"01")],
        [post(b"a", b"1\r\nContent-Length: 1")],
        [post(b"a", more=b"Authorization: Bearer other\r\n"), post(b"b")],
        [post(b"a", more=b"Connection: close\r\n"), post(b"b")],
        [post(b"a").replace(b"1.1", b"1.0"), post(b"b")],
        [b"nonsense\r\n", post(b"a")],
    ],
)
def test_after_a_repeated_head_everything_reads_as_it_would_byte_by_byte(reads):
    chunks = [post(b"1"), post(b"2"), *reads]
    assert read(chunks) == read(bytes([byte]) for byte in b"".join(chunks))
