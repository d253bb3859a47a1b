"""The runner's filter, its table and Docker's profile all agree with the rules, on both architectures."""

import itertools
import re
import struct
import subprocess
import tomllib

import pytest

from sandbox.resources import resource
from sandbox.runtime import seccomp
from sandbox.runtime.protocol import Message
from sandbox.runtime.seccomp import (
    AUDIT_ARCH,
    RET_ALLOW,
    RET_TRACE,
    bpf_program,
    call_numbers,
    docker_profile,
    load_rules,
)
from tests.support import CHECKOUT, require_program

each_arch = pytest.mark.parametrize("arch", AUDIT_ARCH)
VALUES = [0, 1, 2, 4, 8, 10, 16, 17, 40, 0x5412, 0x541C, 0x20000, 0x800000, 0x10000000, 1 << 32, 1 << 32 | 1]


def run_filter(program, audit_arch, number, args=(0,) * 6):
    """Interpret classic BPF, as the kernel would."""
    data, at, loaded = struct.pack("<IIQ6Q", number, audit_arch, 0, *args), 0, 0
    while True:
        operation, if_true, if_false, operand = struct.unpack_from("=HBBI", program, 8 * at)
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (loaded,) = struct.unpack_from("<I", data, operand)
        else:
            holds = {0x15: loaded == operand, 0x25: loaded > operand, 0x45: loaded & operand}[operation]
            at += if_true if holds else if_false


def applies(test, args):
    value = args[test["arg"]] & 0xFFFFFFFF
    return (
        value & test["any_bit"]
        if "any_bit" in test
        else value in test["is"]
        if "is" in test
        else value not in test["is_not"]
    )


@each_arch
def test_the_filter_follows_the_rules_and_docker_lets_the_same_calls_through(arch):
    program, profile = bpf_program(arch), docker_profile()
    (outer,) = profile["syscalls"]
    assert (profile["defaultAction"], outer["action"]) == ("SCMP_ACT_TRACE", "SCMP_ACT_ALLOW")  # it never outranks ours
    can_succeed = set()
    for name, number in call_numbers(arch).items():
        rule = load_rules()[name]
        for first, rest in itertools.product(VALUES, repeat=2) if rule.when else [(0, 0)]:
            args = (first, *[rest] * 5)
            traced = rule.action != "allow" and all(applies(test, args) for test in rule.when)
            assert run_filter(program, AUDIT_ARCH[arch], number, args) == (RET_TRACE if traced else RET_ALLOW), name
            if not traced or rule.action != "refuse":
                can_succeed.add(name)
    runners = {"pidfd_getfd", "process_vm_readv", "process_vm_writev", "ptrace"}
    assert set(outer["names"]) & set(call_numbers(arch)) == can_succeed | runners


@each_arch
def test_whatever_is_not_named_goes_to_the_runner(arch):
    program, known = bpf_program(arch), set(call_numbers(arch).values())
    for number in {*range(600), 0x40000000, 0xFFFFFFFF} - known:
        assert run_filter(program, AUDIT_ARCH[arch], number) == RET_TRACE
    for other in {0x40000003, 0x40000028, *AUDIT_ARCH.values()} - {AUDIT_ARCH[arch]}:
        assert {run_filter(program, other, number) for number in known} == {RET_TRACE}


@each_arch
def test_the_numbers_are_the_kernels_and_the_runner_compiles_cleanly(arch):
    compiler, numbers = require_program(f"{arch}-linux-gnu-gcc"), call_numbers(arch)
    checks = (
        f'#ifdef __NR_{name}\n_Static_assert(__NR_{name} == {numbers.get(name, -1)}, "{name}");\n'
        + ("#else\n#error\n" if numbers.get(name, 999) < 440 else "")
        + "#endif\n"
        for name in load_rules()
    )
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run(
        [compiler, *flags, "-xc", "-"], input="#include <asm/unistd.h>\n" + "".join(checks), text=True, check=True
    )
    subprocess.run([compiler, *flags, *CHECKOUT.glob("runner/*.c")], check=True)


def test_each_call_has_one_rule_and_a_number():
    source = tomllib.loads((resource("seccomp") / "rules.toml").read_text())
    names = [*itertools.chain(*source["allow"].values(), *(r["calls"] for r in source["refuse"])), *source["record"]]
    assert sorted(names) == sorted(call_numbers("x86_64"))


def test_python_and_c_number_things_alike():
    header = re.sub(r"/\*.*?\*/", "", (CHECKOUT / "runner/runner.h").read_text(), flags=re.S)

    def members(enum):
        return re.findall(r"[A-Z_]+", re.search(rf"enum {enum} {{(.*?)}}", header, re.S)[1])

    assert members("action") == [action.upper() for action in seccomp._ACTIONS]
    assert members("message") == [message.name for message in Message]
