"""`sandbox exec` under a real terminal, started from a shell with job control."""

import os
import shlex
import signal

import pexpect
import pytest

from tests.support import cli_command

EXEC = shlex.join(cli_command("exec"))
INNER = "--env 'PS1=inner> ' -- bash --norc --noediting"


class Screen:
    def __init__(self, child):
        self.child = child

    def type(self, line, *expected):
        self.child.sendline(line)
        self.see(*expected)

    def press(self, letter, *expected):
        self.child.sendcontrol(letter)
        self.see(*expected)

    def see(self, *expected):
        for text in expected:
            self.child.expect_exact(text)


@pytest.fixture
def screen(project):
    """A shell whose terminal must have the same settings after the test as before it."""
    env = {**os.environ, "PS1": "outer> ", "TERM": "vt100"}
    child = pexpect.spawn(
        "bash --norc --noediting +o history",
        env=env,
        dimensions=(24, 80),
        encoding="utf-8",
        timeout=60,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `pytest &` in a script ignores it
    )
    child.delaybeforesend = None
    screen = Screen(child)
    screen.type("before=$(stty -g); echo $((6 * 7))", "42", "outer> ")
    yield screen
    screen.type('[ "$before" = "$(stty -g)" ]; echo restored=$?', "restored=0")
    child.close()


def test_a_shell_inside_has_job_control_and_follows_the_window(screen, backend):
    screen.type(f"{EXEC} --backend {backend} {INNER}", "\ninner> ")
    screen.type("tty; echo $TERM; stty size", "/dev/pts/0", "vt100", "24 80", "inner> ")
    screen.type("sh -c 'echo $((1 + 1))nd; exec cat'", "2nd")
    screen.press("z", "Stopped", "inner> ")
    screen.type("fg", "cat")
    screen.type("again", "again", "again")
    screen.press("c", "inner> ")
    screen.type("echo code=$?", "code=130", "inner> ")
    screen.child.setwinsize(31, 101)
    screen.type('until [ "$(stty size)" != "24 80" ]; do :; done; stty size', "31 101", "inner> ")
    screen.type("exit 5", "outer> ")
    screen.type("echo code=$?", "code=5")


def test_a_plain_command_is_suspended_and_resumed_as_a_job_of_the_outer_shell(screen):
    screen.type(f"{EXEC} -- sh -c 'echo $((1 + 1))nd; exec sed -u s/a/b/'", "2nd")
    screen.press("z", "Stopped", "outer> ")
    screen.type('[ "$before" = "$(stty -g)" ]; echo restored=$?', "restored=0")
    screen.type("fg", "s/a/b/")
    screen.type("cat", "cbt")
    screen.press("c", "outer> ")
    screen.type("echo code=$?", "code=130")


def test_each_stream_is_a_terminal_inside_only_if_it_is_outside(screen):
    probe = "-- sh -c 'for n in 0 1 2; do [ -t $n ] && r=${r}t || r=${r}p; done; echo is:$r'"
    screen.type(f"{EXEC} {probe} < /dev/null", "is:ptt\r\n", "outer> ")
    screen.type(f"{EXEC} {probe} | od -An -c | tr -d ' '", "is:tpt\\n\r\n", "outer> ")
    screen.type(f"{EXEC} {probe} 2> /dev/null", "is:ttp\r\n", "outer> ")


def test_in_a_pipeline_the_keys_still_work(screen):
    screen.type(f"{EXEC} -- sh -c 'echo $((1 + 1))nd; sed -u s/a/b/; echo $((1 + 2))rd; exec sleep 99' | cat", "2nd")
    screen.press("z", "Stopped", "outer> ")
    screen.type("fg", "| cat")
    screen.type("cat", "cbt")
    screen.press("d", "3rd")
    screen.press("c", "outer> ")


def test_in_the_background_it_leaves_the_terminal_alone(screen):
    screen.type(f"{EXEC} -- sh -c 'echo $((1 + 1))nd; read line; echo got:$line' &", "2nd")
    screen.type("jobs", "Running")
    screen.type("fg", "got:$line")
    screen.type("this", "got:this", "outer> ")


def test_the_terminal_is_restored_after_a_timeout(screen):
    screen.type(f"{EXEC} --timeout 0.3 -- sh -c 'stty raw -echo; sleep 99'; echo code=$?", "code=124")
