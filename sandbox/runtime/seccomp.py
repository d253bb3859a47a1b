"""Derives each filter from `seccomp/rules.toml`: the runner's program and table, and Docker's profile."""

import errno
import functools
import itertools
import platform
import struct
import tomllib
from dataclasses import dataclass, replace
from typing import Any

from sandbox.errors import UnavailableError
from sandbox.resources import resource

AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
RET_ALLOW, RET_TRACE, RET_ERRNO = 0x7FFF0000, 0x7FF00000, 0x00050000

# In the order of `enum action`, and of `struct rule`'s arguments, in runner/runner.h.
_ACTIONS = (
    *("unknown", "refuse", "set_user", "set_cpus", "test_stat", "test_statx", "test_access", "test_link", "test"),
    *("write", "delete", "rename", "link", "symlink", "open_flags", "open_how"),
    *("run", "redirect", "count_memory", "count_cpus"),
    *("connect", "bind", "send", "send_message"),
)
_ROLES = ("dirfd", "path", "to_dirfd", "to", "flags", "data")
_RULE = struct.Struct("=H3B6b25s")
_RUNNER_CALLS = ("pidfd_getfd", "process_vm_readv", "process_vm_writev", "ptrace")
_NATIVE_CALLS = ("mount", "mount_setattr", "move_mount", "open_tree", "pivot_root", "sethostname", "umount2")

_LOAD, _RETURN, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT = 0x20, 0x06, 0x15, 0x25, 0x45
_NUMBER_AT, _ARCH_AT, _ARGS_AT = 0, 4, 16  # in struct seccomp_data
_Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, operand


@dataclass(frozen=True, slots=True)
class CallRule:
    """What happens to one system call: `allow`, `skip`, `refuse`, or how it is recorded."""

    action: str
    when: tuple[dict[str, Any], ...] = ()
    args: tuple[str, ...] = ()
    no_follow: bool = False
    error: int = 0


@functools.cache
def load_rules(*, one_id: bool = False) -> dict[str, CallRule]:
    """Return the rules by the name of their call."""
    source = tomllib.loads((resource("seccomp") / "rules.toml").read_text())
    rules = dict.fromkeys(itertools.chain(*source["allow"].values()), CallRule("allow"))
    for name, rule in source["record"].items():
        rules[name] = CallRule(rule["as"], _tests(rule), tuple(rule["args"].split()), rule.get("no_follow", False))
    for rule in source["refuse"]:
        error = getattr(errno, rule["error"]) if "error" in rule else 0
        rules |= dict.fromkeys(rule["calls"], CallRule("refuse", _tests(rule), error=error))
    if one_id:
        rules |= dict.fromkeys(source["one_id"]["skipped"], CallRule("skip"))
        rules |= {name: replace(rules[name], error=errno.EINVAL) for name in source["one_id"]["spared"]}
    return rules


def _tests(rule: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    when = rule.get("when", [])
    return tuple(when) if isinstance(when, list) else (when,)


def call_numbers(arch: str) -> dict[str, int]:
    """Return the number of each call that the architecture has."""
    header, *rows = (line.split("\t") for line in (resource("seccomp") / "numbers.tsv").read_text().splitlines())
    if arch not in header:
        raise UnavailableError(f"the recorder does not support {arch}", "use an x86-64 or arm64 machine")
    column = header.index(arch)
    return {row[0]: int(row[column]) for row in rows if row[column] != "-"}


def _decide(rule: CallRule | None) -> tuple[_Instruction, ...]:
    """Return the instructions for one call. Refusals are traced too, so that the runner can log them."""
    allow, trace = (_RETURN, 0, 0, RET_ALLOW), (_RETURN, 0, 0, RET_TRACE)
    if rule is not None and rule.action not in _ACTIONS:
        return (allow if rule.action == "allow" else (_RETURN, 0, 0, RET_ERRNO),)
    block: list[_Instruction] = []
    for test in rule.when if rule else ():
        block.append((_LOAD, 0, 0, _ARGS_AT + 8 * test["arg"]))  # the low half: both architectures are little-endian
        if "any_bit" in test:
            block.append((_IF_ANY_BIT, 1, 0, test["any_bit"]))
        elif "is" in test:
            block += [(_IF_EQUAL, len(test["is"]) - n, 0, value) for n, value in enumerate(test["is"])]
        else:
            *others, last = test["is_not"]
            block += [(_IF_EQUAL, len(others) - n, 0, value) for n, value in enumerate(others)]
            block.append((_IF_EQUAL, 0, 1, last))
        block.append(allow)  # reached when the test does not hold
    return (*block, trace)


def bpf_program(arch: str, *, one_id: bool = False) -> bytes:
    """Return the classic BPF filter under which every command runs, on every back end."""
    rules = {number: load_rules(one_id=one_id)[name] for name, number in call_numbers(arch).items()}
    unknown = _decide(None)
    program = [(_LOAD, 0, 0, _ARCH_AT), (_IF_EQUAL, 1, 0, AUDIT_ARCH[arch]), *unknown, (_LOAD, 0, 0, _NUMBER_AT)]
    for block, numbers in itertools.groupby(range(max(rules) + 1), key=lambda number: _decide(rules.get(number))):
        program += [(_IF_ABOVE, len(block), 0, max(numbers)), *block]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in (*program, *unknown))


def _table_row(name: str, number: int, rule: CallRule) -> bytes:
    positions = (rule.args.index(role) if role in rule.args else -1 for role in _ROLES)
    return _RULE.pack(number, _ACTIONS.index(rule.action), rule.no_follow, rule.error, *positions, name.encode())


@functools.cache
def runner_rules(*, one_id: bool = False) -> bytes:
    """Return this machine's filter and table, as the runner's SEAL request takes them."""
    arch, rules = platform.machine(), load_rules(one_id=one_id)
    program = bpf_program(arch, one_id=one_id)
    rows = (
        _table_row(name, n, rules[name]) for name, n in call_numbers(arch).items() if rules[name].action in _ACTIONS
    )
    return struct.pack("=I", len(program) // 8) + program + b"".join(rows)


def docker_profile(*, for_launcher: bool = False) -> dict[str, Any]:
    """Return a container's outer filter: for the runner, or for the whole tool (`seccomp/launcher.json`).

    ERRNO outranks TRACE, so an outer refusal would go unlogged. This filter therefore traces what
    it does not allow: that fails with ENOSYS for the runner, and reaches the runner for a command.
    """
    allowed = [name for name, rule in load_rules().items() if rule.action != "refuse" or rule.when]
    allowed += _RUNNER_CALLS + (_NATIVE_CALLS if for_launcher else ())
    return {
        "defaultAction": "SCMP_ACT_TRACE",
        # libseccomp kills a call from an architecture that is not named, before the runner can log it.
        "archMap": [
            {"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86", "SCMP_ARCH_X32"]},
            {"architecture": "SCMP_ARCH_AARCH64", "subArchitectures": ["SCMP_ARCH_ARM"]},
        ],
        "syscalls": [{"names": sorted(allowed), "action": "SCMP_ACT_ALLOW"}],
    }
