"""Fuzzes both ends of the channel. SANDBOX_FUZZ_ROUNDS makes it longer."""

import contextlib
import os
import platform
import random
import socket
import struct

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.runtime.backends import native
from sandbox.runtime.protocol import HEADER, Channel, Message, RunnerGoneError, pack, timeout
from sandbox.runtime.seccomp import call_numbers, load_rules
from tests.runtime.harness import box_on

ROUNDS = int(os.environ.get("SANDBOX_FUZZ_ROUNDS", "30"))
SEEDS = {
    Message.PROBE: pack("/tmp", "/nope", "x" * 5000),
    Message.OPEN: pack(0, 0, "/etc/passwd"),
    Message.LISTEN: pack(0),
    Message.SPAWN: pack(1, 0, 0, timeout(0.001), 0, 0, 0, "/tmp", ["/bin/true", "a"], ["A=b"]),
    Message.SIGNAL: pack(1, 15),
    Message.NOTE: pack("egress", b',"port":1'),
    Message.MOUNT: pack(0, 0, "a", "b", "c", "d"),  # refused, since the runner is sealed
    Message.BEGIN: timeout(1) * 2,  # refused, since it has begun
    Message.PING: b"",
    99: b"",
}


@pytest.fixture
def sanitized(sanitized_runner, monkeypatch):
    monkeypatch.setattr(native, "runner_path", lambda: sanitized_runner)


def mutate(pick, payload):
    data = bytearray(payload)
    for _ in range(pick.choice([0, 0, 1, 3])):
        at = pick.randint(0, len(data))
        data[at : at + pick.choice([0, 1, 4, 999])] = pick.choice([b"", b"\0", b"\xff" * 4, pick.randbytes(3)])
    return bytes(data)


@pytest.mark.anyio
async def test_the_runner_serves_or_rejects_any_request_without_a_memory_error(sanitized):
    pick, served = random.Random(3), 0
    with open(os.devnull, "r+b") as null:
        for _ in range(ROUNDS):
            async with box_on("native") as box:
                supervisor = box.live
                with contextlib.suppress(RunnerGoneError):
                    for kind in pick.choices(list(SEEDS), k=100):
                        with contextlib.suppress(OSError):
                            fds = [null.fileno()] * pick.choice([0, 1, 3, 3, 3])
                            reply = await supervisor.channel.request(kind, mutate(pick, SEEDS[kind]), fds)
                            served += 1
                            if reply.fd >= 0:
                                os.close(reply.fd)
                await box.live.stop()
                with open(f"{supervisor.root.skeleton}/../stderr") as said:
                    assert said.read() in ("", "malformed request: Protocol error\n")
    assert served > ROUNDS


@pytest.mark.anyio
async def test_the_runner_survives_any_arguments_to_the_calls_it_records(sanitized):
    numbers = call_numbers(platform.machine())
    recorded = [n for name, n in numbers.items() if load_rules()[name].args and not name.startswith("dup")]
    code = f"""import ctypes, os, random
pick, libc = random.Random(5), ctypes.CDLL(None)
os.chdir("/tmp"); os.symlink("loop", "loop"); os.symlink("./" * 2000 + "long/" + "x" * 50, "long")
texts = [b"", b"/", b"loop/x", b"long/" * 800, b"../" * 1300, b"y" * 9000, b"\\1\\0" + b"z" * 200,
         b"\\2\\0\\0\\x35" + bytes(30),
         b"\\0\\0\\1\\0\\0\\1" + bytes(6) + b"\\x3f" * 400, *(pick.randbytes(64).replace(b"/", b"") for _ in range(20))]
buffers = [ctypes.create_string_buffer(text, 10000) for text in texts]
numbers = [0, 1, -1, -100, 8, 16, 110, 300, 4096, 2**31, 2**63 - 1, *map(ctypes.addressof, buffers)]
for _ in range({ROUNDS * 200}):
    for buffer, text in zip(buffers, texts): buffer.raw = text + bytes(1)
    libc.syscall(*map(ctypes.c_long, [pick.choice({recorded}), *pick.choices(numbers, k=6)]))"""
    async with box_on("native") as box:
        assert (await box.live.run(["python3", "-c", code])).exit_code == 0
        events = await box.events()
    assert len(events) > ROUNDS * 100
    assert events[-1].kind == "end"
    assert not [event for event in events if "event log" in event.detail]


frames = st.builds(
    lambda kind, fds, length, payload: HEADER.pack(kind, fds, 0, len(payload) if length is None else length) + payload,
    st.sampled_from([*Message, 0]),
    st.sampled_from([0, 0, 0, 1]),
    st.none() | st.none() | st.integers(0, 2**32 - 1),
    st.binary(max_size=12),
)


@given(st.lists(frames | st.binary(max_size=20), max_size=6))
def test_the_launcher_closes_cleanly_whatever_the_runner_sends(chunks):
    async def listen():
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                theirs.sendall(b"".join(chunks))
            channel = Channel(ours, lambda kind, payload: None)
            with contextlib.suppress(ValueError):
                await channel.listen()
            assert channel.closed.is_set()
            with pytest.raises(RunnerGoneError):
                await channel.request(Message.SIGNAL, struct.pack("=II", 1, 1))

    anyio.run(listen)
