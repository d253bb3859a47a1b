import io
import os

from hypothesis import given
from hypothesis import strategies as st

from sandbox.evidence.events import Event, decode_event, encode_event, read_events

names = st.binary(max_size=12).map(os.fsdecode)
EVENTS = [*(Event(seq=n, kind="read", path=f"/f{n}", pid=2) for n in range(1, 6)), Event(seq=6, kind="end")]
LINES = [encode_event(event) for event in EVENTS]
LOG = b"".join(LINES)


def has_gap(log):
    return any(event.kind == "gap" for event in read_events(io.BytesIO(log)))


@given(names, st.lists(names, max_size=3))
def test_any_name_round_trips(path, argv):
    event = Event(seq=1, kind="run", path=path, argv=tuple(argv))
    assert decode_event(encode_event(event)) == event


def test_a_whole_log_reads_back():
    assert list(read_events(io.BytesIO(LOG))) == EVENTS


def test_a_log_cut_anywhere_has_a_gap():
    assert all(has_gap(LOG[:length]) for length in range(len(LOG) - 1))


@given(st.lists(st.sampled_from(LINES), max_size=8))
def test_dropped_repeated_or_reordered_events_are_a_gap(lines):
    assert has_gap(b"".join(lines)) == (lines != LINES)


@given(st.integers(0, len(LOG)), st.integers(0, 5), st.binary(max_size=8) | st.sampled_from([b"[" * 9999, b"9" * 9999]))
def test_damage_never_raises(at, width, junk):
    events = list(read_events(io.BytesIO(LOG[:at] + junk + LOG[at + width :])))
    assert events[-1].kind in ("end", "gap")
