import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.dialects.sse import BOM, Splitter, frame

PARTS = [b"data: ", b"\n\ndata: ", b"data:", b"event: e", b"x", b" ", b":", b"\n", b"\r", b"", BOM]


def split(*pieces):
    splitter = Splitter()
    return [event for piece in pieces for event in splitter.feed(piece)] + splitter.close()


def by_the_standard(raw):
    events, name, data = [], b"", []
    for line in [*raw.removeprefix(BOM).splitlines(), b""]:
        field, _, value = line.partition(b":")
        if not line:
            events += [(name, b"\n".join(data))] if b"".join(data).strip() else []
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
    return events


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
def test_every_line_ending_reads_alike_whole_and_byte_by_byte(newline):
    raw = BOM + b"data: 1\n\n: note\n\nid: 7\nevent: e\ndata:2\ndata:  3\n\n\ndata:\n\ndata: 4".replace(b"\n", newline)
    assert split(raw) == split(*[bytes([byte]) for byte in raw]) == [(b"", b"1"), (b"e", b"2\n 3"), (b"", b"4")]


def test_an_event_comes_out_with_the_byte_that_ends_it():
    splitter = Splitter()
    assert [splitter.feed(piece) for piece in (b"data: 1\r\n", b"\r", b"\n")] == [[], [(b"", b"1")], []]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PARTS)))
def test_any_stream_splits_as_the_standard_says_however_it_is_cut(pieces):
    assert split(*pieces) == split(b"".join(pieces)) == by_the_standard(b"".join(pieces))


def test_a_frame_reads_back():
    assert split(frame(b"{}") + frame(b"[]", "ping")) == [(b"", b"{}"), (b"ping", b"[]")]
