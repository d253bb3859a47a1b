"""`sandbox exec`: one command, confined."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import anyio
import click

from sandbox.cli.exec_hints import after_command, before_command, missing_flags
from sandbox.cli.main import fail
from sandbox.cli.options import backend_option, json_option
from sandbox.cli.relay import Relay
from sandbox.errors import SandboxError, UsageError
from sandbox.evidence.codec import to_json
from sandbox.plan.model import Plan
from sandbox.store.runs import Run
from sandbox.trial.opening import Trials
from sandbox.trial.request import Request
from sandbox.trial.trial import Trial

TIMED_OUT, OUR_FAULT = 124, 125
_LIMITS = {
    "timeout": ("DURATION", "Stop after this long, such as 90s or 20m.  [default: never]"),
    "memory": ("SIZE", "Memory in all, such as 512MiB."),
    "cpus": ("N", "Cores' worth of CPU."),
    "cpu-time": ("DURATION", "CPU time in all."),
    "processes": ("N", "Processes and threads at once."),
    "tmp": ("SIZE", "For each of /tmp and /dev/shm."),
    "output": ("SIZE", "For /workspace/output."),
    "disk": ("SIZE", "What may be added to HOME, the writable copies and a writable system."),
    "events": ("N", "Recorded events."),
}


class _Command(click.Command):
    """A fault of ours gives 125 here, not 3, which could well be the command's own code."""

    def invoke(self, ctx: click.Context) -> NoReturn:
        try:
            sys.exit(super().invoke(ctx))
        except KeyboardInterrupt:
            sys.exit(130)
        except UsageError:
            raise
        except (SandboxError, OSError) as error:
            fail(error, OUR_FAULT)
        except Exception as error:
            if os.environ.get("SANDBOX_DEBUG"):
                raise
            fail(f"internal error: {error!r}\nhint: set SANDBOX_DEBUG=1 for the traceback", OUR_FAULT)


def _limit_options(function: Callable[..., int]) -> Callable[..., int]:
    for name, (metavar, text) in reversed(_LIMITS.items()):
        function = click.option(f"--{name}", metavar=metavar, help=text)(function)
    return function


@click.command("exec", cls=_Command, context_settings={"allow_interspersed_args": False})
@click.option("--read", multiple=True, metavar="PATH", help="Show this, read-only. Also SRC:DEST. Repeatable.")
@click.option("--write", multiple=True, metavar="PATH", help="Show a private, writable copy of this. Repeatable.")
@click.option("--hide", multiple=True, metavar="GLOB", help="Leave this out of what is shown. Repeatable.")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="A program or environment to mount. Repeatable.")
@click.option("--allow-host", "hosts", multiple=True, metavar="HOST", help="A host that may be reached. Repeatable.")
@click.option(
    "--deny-host", "deny_hosts", multiple=True, metavar="HOST", help="One that may not, despite --allow-host '*'."
)
@click.option(
    "--publish", multiple=True, metavar="[HOST_PORT:]PORT", help="Open this port on the host's loopback. Repeatable."
)
@click.option("--env", "env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass ours. Repeatable.")
@click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Pass our variable, and redact it. Repeatable."
)
@click.option("--image", metavar="NAME", help="Take the system from this image.")
@click.option("--user", metavar="NAME", help="Run as this user of the sandbox's own, such as root.  [default: agent]")
@click.option("--writable", is_flag=True, help="Let the system take writes, in a private layer that is then discarded.")
@click.option("--workdir", metavar="DIR", help="Start in this folder.  [default: /workspace]")
@click.option("--name", metavar="NAME", help="Keep the home, the writable copies and the view for the next command.")
@click.option("--learn", is_flag=True, help="Afterwards, print what would allow the things that it missed.")
@click.option("--fold", "folds", multiple=True, metavar="ID", help="Run inside this fold of the policy.")
@click.option("--condition", metavar="NAME", help="Under this condition of the policy.  [default: the first]")
@click.option("--policy", type=click.Path(path_type=Path), metavar="FILE", help="[default with --fold: ./sandbox.yaml]")
@_limit_options
@backend_option
@click.option("--out", metavar="DIR", help="The run's folder.  [default: a new one in the user's state folder]")
@click.option("-q", "--quiet", is_flag=True, help="Give no hints, and say nothing of findings, changes and outputs.")
@json_option
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(argv: tuple[str, ...], backend: str, out: str | None, quiet: bool, as_json: bool, **flags: Any) -> int:
    """Run one command, confined and recorded.

    It sees the system and an empty workspace, and whatever the flags add. With --fold or --policy, it
    sees what that fold would. Exits with the command's code, 124 on a timeout, 125 on a fault of ours,
    and 2 for a wrong flag or policy. With --json, all the command's output goes to stderr.
    """
    learns, has_policy = flags.pop("learn"), bool(flags["folds"] or flags["condition"] or flags["policy"])
    with contextlib.ExitStack() as held:
        trial = _new_trial(out, held, progress=None if quiet else _say, **flags)
        plan, record = trial.plan, trial.record
        for line in () if quiet else before_command(plan, flags["hide"]):
            _say(line)
        if as_json:
            held.enter_context(_stdout_on_stderr())
        exit_code = anyio.run(Relay(trial, argv, merge=not as_json).run, backend)
    result = trial.result
    if as_json:
        click.echo(to_json({"run": str(record.run_dir), "folds": [result]}))
    if result.error:
        raise SandboxError(result.error)
    if result.limit:
        _say(f"stopped by the limit on {result.limit}" if result.limit != "timeout" else "timed out")
    for line in () if quiet else after_command(record, result, out or record.run_id):
        _say(line)
    if learns:
        _teach(trial, has_policy=has_policy)
    elif result.status == "failed" and not (quiet or has_policy):
        for line in missing_flags(plan, record, exit_code, argv[0]):
            _say(line)
    # A limit can be found to be passed only as the command ends, which must not then look like a success.
    return TIMED_OUT if result.limit == "timeout" else exit_code or (137 if result.limit else 0)


def _teach(trial: Trial, *, has_policy: bool) -> None:
    from sandbox.cli import learning
    from sandbox.report.wording import printable

    planner = trial.scan.planner if trial.scan else None
    lesson = learning.learn(trial.plan, trial.record.events(), trial.result, planner)
    for path, reason in lesson.withheld.items():
        _say(f"not offered: {path}: {reason}")
    if lesson.lacks_ports:
        _say("a look-up of a name does not tell the port: add :PORT to a host, unless it is 80 or 443")
    lines = list((learning.as_policy if has_policy else learning.as_flags)(lesson, trial.plan))
    _say("to allow what it missed, review and add:" if lines else "it missed nothing that can be offered")
    for line in lines:
        click.echo(f"  {printable(line)}", err=True)


def _new_trial(
    out: str | None,
    held: contextlib.ExitStack,
    name: str | None,
    folds: tuple[str, ...],
    condition: str | None,
    policy: Path | None,
    **flags: Any,
) -> Trial:
    request = Request(
        cwd=os.getcwd(),
        allow_hosts=flags.pop("hosts"),
        env=dict(map(_variable, flags.pop("env"))),
        limits={key: value for name in _LIMITS if (value := flags.pop(key := name.replace("-", "_"))) is not None},
        **flags,
    )
    if len(folds) > 1:
        raise UsageError("a command runs in one fold", "give --fold once")
    if name is not None:
        if folds or condition or policy or request.user or request.writable:
            hint = "a fold must start afresh, and a private system is not kept"
            raise UsageError("--name cannot go with a policy, --user or --writable", hint)
        return _named_trial(request, out, held, name)
    trials = Trials(request, policy or ("sandbox.yaml" if folds or condition else None), condition)
    return trials.new("exec", folds[0] if folds else None, out, _owing_nothing)


def _named_trial(request: Request, out: str | None, held: contextlib.ExitStack, name: str) -> Trial:
    from sandbox.store.named import VIEW_FLAGS, use_named

    flags = {key: getattr(request, key) for key in VIEW_FLAGS}
    kept = held.enter_context(use_named(name, request.cwd))
    if not os.path.isdir(kept.cwd):
        hint = f"move the project back, or start afresh with `sandbox named remove {name}`"
        raise UsageError(f"the sandbox {name} was made in {kept.cwd}, which has gone", hint)
    named = kept.with_flags(request.cwd, request.image, flags)
    view: dict[str, Any] = named.view
    try:
        trials = Trials(replace(request, cwd=named.cwd, image=named.image, **view), None)
        trial = trials.new("exec", None, out, lambda plan, _: replace(plan, lasts_in=named.copies))
    except UsageError as error:
        for value in (value for values in kept.view.values() for value in values if f" {value}: " in error.message):
            hint = f"the sandbox keeps that flag: drop it with `sandbox named forget {name} {shlex.quote(value)}`"
            raise UsageError(error.message, hint) from None
        raise
    if not os.path.exists(named.copies):
        named.save()
    held.push(lambda error, *_: None if error else named.save())  # a flag with which it cannot start is not kept
    return trial


def _owing_nothing(plan: Plan, _: Run) -> Plan:
    """Drop what the plan requires of the agent, since looking around is no attempt at the task."""
    return replace(
        plan, rules=tuple(rule for rule in plan.rules if not rule.must and rule.action != "file"), outputs=()
    )


@contextlib.contextmanager
def _stdout_on_stderr() -> Iterator[None]:
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise UsageError(f"--env {name}: that variable is not set", f"export it, or write --env {name}=VALUE")
    return name, value if equals else os.environ[name]


def _say(line: str) -> None:
    from sandbox.report.wording import printable

    with contextlib.suppress(OSError):
        click.echo(f"sandbox: {printable(line)}", err=True)
