"""Turn events into the file actions that rules speak of. Running a script is not reading it, though both open it."""

import errno
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from sandbox.evidence.events import CONTENT_CALLS, DELETED, Event
from sandbox.invigilator.interpreters import Script, is_python, is_shell, script_of
from sandbox.invigilator.pipes import Pipes, copies_whole
from sandbox.invigilator.processes import MAX_PROCESSES, ProcessTable, TracedProcess
from sandbox.invigilator.sourcing import ProgramText
from sandbox.paths.derived_files import originals
from sandbox.paths.names import absolute, lineage, name_of

Action = Literal["read", "write", "run"]

_REFUSALS = frozenset({errno.EACCES, errno.EPERM, errno.EROFS})
_READ_BY_ANY_SHELL = re.compile(
    r"/(?:dev|proc|sys)/|/etc/(?:ld\.so\.\w+|nsswitch\.conf|passwd|group|localtime|locale\.alias|inputrc)$"
    r"|.*\.so[.\d]*$|/(?:usr|lib|etc)/(?:.*/)?(?:locale|gconv|terminfo|zoneinfo)/"
)
_LOADERS = ("ld-linux", "ld-musl")
_MAX_ARGUMENT_CHARS = 16384
_MAX_REDIRECTED = 2560
_MAX_CHANGED = 1 << 17
_SOURCED_OR_READ = "a shell opened it, and may have sourced it or only read it"
_EVALUATED = "it was read, and its text may have been run"


@dataclass(frozen=True, slots=True)
class FileAction:
    """Something that was done to a file, or tried and refused."""

    action: Action
    guest_paths: tuple[str, ...]
    """As resolved, then as asked for."""
    event: Event
    process: TracedProcess
    arguments: str | None = ""
    """Of a run, joined by spaces. None if they are not known."""
    is_cut: bool = False
    """There were more arguments than these."""
    doubt: str = ""
    """Why it may not have been done. Such an action neither keeps a rule nor breaks it."""

    def as_run(self, doubt: str = "") -> "FileAction":
        """Return the run that this opening of a file was, or may have been."""
        return replace(self, action="run", arguments=None, doubt=doubt)


@dataclass(slots=True, kw_only=True)
class _Program:
    """What a process runs. Its forks share it."""

    script: str = ""
    """The guest path of the file that it runs."""
    module: str = ""
    """For `python -m a.b`, `/a/b`."""
    arguments: str = ""
    is_cut: bool = False
    is_counted: bool = False
    """The script's run has been reported."""
    interpreter: str = ""
    """The latest that a `#!` line named."""
    is_shell: bool | None = False
    """None if that depends on a first line that the log does not speak of."""
    is_python: bool = False
    may_run_anything: bool = False
    """It is the ELF loader, or a program that the agent made, which may be an interpreter under another name."""
    text: ProgramText | None = None
    """None until it is needed."""
    stdout: str = ""
    copies_whole: bool = False


class FileActions:
    """Reports each action on a path that `wanted` accepts. `hints_of` gives the hints in a visible script."""

    def __init__(
        self,
        processes: ProcessTable,
        report: Callable[[FileAction], None],
        wanted: Callable[[str], bool],
        hints_of: Callable[[str], str | None],
    ) -> None:
        self._processes, self._report, self._wanted, self._hints_of = processes, report, wanted, hints_of
        self._programs: dict[int, _Program] = {}
        self._opened: dict[int, tuple[FileAction, _Program]] = {}
        """By shell: a file that it has opened, which its next step may make its standard input."""
        self._redirected: dict[str, tuple[FileAction, bool]] = {}
        """By file: one that is read as standard input, unless an interpreter takes its program from there.
        With it, whether the shell may evaluate what it reads there."""
        self._pipes: Pipes[FileAction] = Pipes()
        self._changed: set[int] = set()
        """The hashes of the paths at which the project's text no longer says what the sandbox has."""

    def see(self, event: Event) -> None:
        """Take in any event."""
        kind = event.kind
        if self._opened and (waiting := self._opened.pop(event.parent if kind == "start" else event.pid, None)):
            self._settle_open(*waiting, event)
        if kind == "start":
            if len(self._programs) < MAX_PROCESSES:  # beyond which the process table makes a gap
                self._programs[event.pid] = self._programs.get(event.parent) or _Program()
        elif kind == "exit":
            self._programs.pop(event.pid, None)
        elif kind == "run":
            self._see_run(event)
        elif kind == "test" or (event.error and event.error not in _REFUSALS):
            return
        elif kind in ("interpret", "load"):
            self._see_interpreter(event)
        elif kind == "read":
            self._see_read(event)
        elif kind in ("write", "delete", "rename", "link", "symlink"):
            self._see_change(event)

    def finish(self) -> None:
        """Report what was waiting for later events."""
        for waiting in self._opened.values():
            self._settle_open(*waiting, Event(kind="end"))
        for redirected in self._redirected.values():
            self._report_read(*redirected)
        for read, run in self._pipes.runs():
            self._report(replace(run, guest_paths=read.guest_paths) if run else read.as_run(_EVALUATED))

    def _file_action(self, action: Action, event: Event, asked: str, resolved: str) -> FileAction | None:
        process, resolved = self._processes[event.pid], resolved.removesuffix(DELETED)
        guest_paths = (resolved,) if resolved.endswith(asked) else (resolved, absolute(asked, process.cwd))
        return FileAction(action, guest_paths, event, process) if any(map(self._wanted, guest_paths)) else None

    def _see_change(self, event: Event) -> None:
        if not event.error and (event.to or event.call.startswith(CONTENT_CALLS)):
            self._note_changed(event)
        changed = [(event.to, event.to_resolved)] if event.to else []
        if event.kind not in ("link", "symlink"):
            changed.append((event.path, event.resolved))
        for asked, resolved in changed:
            if write := self._file_action("write", event, asked, resolved):
                self._report(write)
                if event.readable and not event.error:
                    self._report(replace(write, action="read"))

    def _note_changed(self, event: Event) -> None:
        if len(self._changed) < _MAX_CHANGED:
            self._changed.update(hash(path) for path in (event.resolved, event.to_resolved) if path)

    def _see_run(self, event: Event) -> None:
        earlier = self._programs.get(event.pid) or _Program()
        if event.error == errno.ENOEXEC and self._is_shell(earlier):
            # A shell goes on to run a file with no `#!` line by itself.
            script = Script("file", event.resolved, event.argv[1:])
            self._programs[event.pid] = replace(_program_of(script, event), is_shell=True)
        if event.error and event.error not in _REFUSALS:
            return
        if run := self._file_action("run", event, event.path, event.resolved):
            self._report(replace(run, arguments=" ".join(event.argv[1:]), is_cut=bool(event.detail)))
        if not event.error:
            self._see_program(event, earlier)

    def _see_program(self, event: Event, earlier: _Program) -> None:
        name = name_of(event.path)
        script = script_of(name, event.argv[1:]) or script_of(name_of(event.resolved), event.argv[1:])
        program = _program_of(script, event)
        if script and script.source != "none":
            # `#!/usr/bin/env bash` starts the same script a second time.
            program.is_counted = earlier.is_counted and earlier.script == program.script
            _name_language(program, event)
        if event.pid in self._programs or len(self._programs) < MAX_PROCESSES:
            self._programs[event.pid] = program
        if script and script.source == "stdin":
            self._redirected.pop(event.stdin, None)
            self._execute(event.stdin, event, program)
            return
        program.may_run_anything = self._is_changed(event.resolved) or name_of(event.resolved).startswith(_LOADERS)
        program.copies_whole = copies_whole(name, event.argv[1:])
        if name == "cat":
            # The shell's text says what becomes of the output.
            program.text, program.is_shell = self._text(earlier), False
        self._see_streams(event, program, earlier)

    def _see_streams(self, event: Event, program: _Program, earlier: _Program) -> None:
        if event.stdin.startswith("pipe:"):
            self._pipes.note_input(event.stdin)
            if event.stdout.startswith("pipe:"):
                self._pipes.feed(event.stdout, event.stdin, is_whole=program.copies_whole)
        elif event.stdin in self._redirected:
            read, _ = self._redirected[event.stdin]
            self._redirected[event.stdin] = read, program.may_run_anything
            self._feed(program, read, is_whole=program.copies_whole)
        is_new_pipe = event.stdout.startswith("pipe:") and event.stdout != earlier.stdout
        if is_new_pipe and program.copies_whole and self._is_shell(earlier) and self._text(earlier).may_evaluate:
            self._pipes.note_evaluator(event.stdout)

    def _see_interpreter(self, event: Event) -> None:
        program = self._programs.get(event.pid) or _Program()
        if run := self._file_action("run", event, event.path, event.resolved):
            arguments = None if event.error else f"{program.script} {program.arguments}".rstrip()
            self._report(replace(run, arguments=arguments, is_cut=program.is_cut))
        if event.kind == "interpret" and not event.error:
            # Where interpreters are nested, the last is handed the one before it.
            program.script, program.interpreter = program.interpreter or program.script, event.resolved
            program.may_run_anything = self._is_changed(event.resolved)
            _name_language(program, event)

    def _see_read(self, event: Event) -> None:
        program = self._programs.get(event.pid) or _Program()
        if (program.script or program.module) and not event.error and (script := self._own_script(program, event)):
            if not program.is_counted:
                program.is_counted = True
                self._execute(script, event, program)
            return
        read = self._file_action("read", event, event.path, event.resolved)
        if not event.error and self._is_shell(program):
            if read:
                self._opened[event.pid] = read, program
            elif self._purpose(event, program) == "run":
                self._include(event.resolved, program)
        elif read and event.error:
            self._report(read)
        elif read:
            text = self._text(program)
            may_exec = program.is_python and text.may_evaluate and event.resolved.endswith(".py")
            is_named = (program.copies_whole or program.may_run_anything) and _is_named(read)
            self._report_read(read, may_exec or (is_named and program.may_run_anything))
            if text.evaluates(event.path):
                self._report(read.as_run())
            self._feed(program, read, is_whole=is_named and program.copies_whole)

    def _report_read(self, read: FileAction, may_be_run: bool) -> None:
        self._report(read)
        if may_be_run:
            self._report(read.as_run(_EVALUATED))

    def _own_script(self, program: _Program, event: Event) -> str | None:
        """Return the script, if this is an interpreter opening the one that it was told to run."""
        if program.module:
            endings = program.script or (f"{program.module}.py", f"{program.module}/__main__.py")
            return next((path for path in (event.resolved, *originals(event.resolved)) if path.endswith(endings)), None)
        asked = absolute(event.path, self._processes[event.pid].cwd)
        spellings = (program.script, f"{program.script}.js", f"{program.script}/__main__.py")
        # A shell looks along PATH for a script that is not in the working folder.
        on_path = program.is_shell and not program.is_counted and name_of(asked) == name_of(program.script)
        return event.resolved if asked in spellings or event.resolved in spellings or on_path else None

    def _execute(self, source: str, event: Event, program: _Program) -> None:
        """Report that an interpreter takes its program from a file or a pipe."""
        source = source.removesuffix(DELETED)
        spellings = (source, program.script) if program.script else (source,)
        run = FileAction("run", spellings, _bare(event), self._processes[event.pid], program.arguments, program.is_cut)
        if source.startswith("pipe:"):
            self._pipes.note_run(source, run, _size_chars(run))
        elif source.startswith("/"):
            program.script, program.text = program.script or source, ProgramText.of(self._hints(source))
            self._report(run)

    def _feed(self, program: _Program, read: FileAction, *, is_whole: bool) -> None:
        if program.stdout.startswith("pipe:"):
            self._pipes.feed(program.stdout, read.guest_paths[0], read, _size_chars(read), is_whole=is_whole)
            if self._pipes.is_full:
                self._report(read.as_run(_EVALUATED))

    def _settle_open(self, opened: FileAction, program: _Program, following: Event) -> None:
        """Decide what a shell meant by opening a file, now that its next step is known."""
        path, may_evaluate = opened.event.resolved, self._text(program).may_evaluate
        if (following.resolved if following.kind == "redirect" else following.stdin) == path:
            if earlier := self._redirected.pop(path, None):
                self._report_read(*earlier)
            elif len(self._redirected) >= _MAX_REDIRECTED:
                self._report_either(self._redirected.pop(next(iter(self._redirected)))[0])
            self._redirected[path] = opened, may_evaluate
        elif (purpose := self._purpose(opened.event, program)) == "run":
            self._report(opened.as_run())
            self._include(path, program)
        elif purpose == "read":
            self._report_read(opened, may_evaluate and not _READ_BY_ANY_SHELL.match(path))
            self._feed(program, opened, is_whole=False)
        else:
            self._report_either(opened)

    def _report_either(self, opened: FileAction) -> None:
        self._report(replace(opened, doubt=_SOURCED_OR_READ))
        self._report(opened.as_run(_SOURCED_OR_READ))

    def _purpose(self, event: Event, program: _Program) -> Literal["run", "read"] | None:
        if _READ_BY_ANY_SHELL.match(event.resolved):
            return self._text(program).purpose(event.path, by_name=True) or "read"
        return self._text(program).purpose(event.path)

    def _include(self, guest_path: str, program: _Program) -> None:
        self._text(program).include("" if guest_path == "/dev/null" else self._hints(guest_path))

    def _is_shell(self, program: _Program) -> bool:
        if program.is_shell is None:
            program.is_shell = self._text(program).is_for_shell(program.script)
        return program.is_shell

    def _text(self, program: _Program) -> ProgramText:
        if program.text is None:
            program.text = ProgramText.of(self._hints(program.script) if program.script else None)
        return program.text

    def _hints(self, guest_path: str) -> str | None:
        return self._hints_of(guest_path) if guest_path.startswith("/") and not self._is_changed(guest_path) else None

    def _is_changed(self, guest_path: str) -> bool:
        return len(self._changed) >= _MAX_CHANGED or not self._changed.isdisjoint(map(hash, lineage(guest_path)))


def _is_named(read: FileAction) -> bool:
    return not set(read.guest_paths).isdisjoint(read.process.named_paths())


def _program_of(script: Script | None, event: Event) -> _Program:
    arguments = " ".join(script.arguments if script else event.argv[1:])
    is_cut = len(arguments) > _MAX_ARGUMENT_CHARS or bool(event.detail)
    program = _Program(arguments=arguments[:_MAX_ARGUMENT_CHARS], is_cut=is_cut, stdout=event.stdout)
    if script is None:
        # If the file is itself a script, the interpreter on its first line opens it next.
        program.script, program.is_counted, program.is_shell = event.resolved, True, None
    elif script.source == "file":
        program.script = absolute(script.name, event.cwd)
    elif script.source == "module":
        program.module = "/" + script.name.replace(".", "/")
    elif script.source == "inline":
        program.text = ProgramText.of(script.name)
    return program


def _name_language(program: _Program, event: Event) -> None:
    names = (name_of(event.path), name_of(event.resolved))
    program.is_shell = any(map(is_shell, names)) or names[0] == "busybox"
    program.is_python = any(map(is_python, names)) and not program.module


def _size_chars(action: FileAction) -> int:
    """Return about how much text is kept alive by keeping an action."""
    commands = (word for argv in action.process.chain for word in argv)
    return sum(
        map(len, (*action.guest_paths, action.event.path, action.arguments or "", action.process.words, *commands))
    )


def _bare(event: Event) -> Event:
    """Return an event without its arguments, which can be megabytes, so that it is cheap to keep."""
    return Event(kind=event.kind, seq=event.seq, time_us=event.time_us, pid=event.pid, turn=event.turn)
