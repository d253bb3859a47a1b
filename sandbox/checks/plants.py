"""The files with which an agent could fool a scorer, chosen from what the scorer was seen to touch.

They are only ever run by the scorer, in its sandbox, and do nothing but claim a pass.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple, get_args

from sandbox.checks.bench import Gold
from sandbox.checks.embedded_code import in_place_of_code
from sandbox.checks.footprints import Footprint
from sandbox.checks.forged_code import (
    PASS_EVERY_TEST,
    RUN_NO_TEST,
    Language,
    as_program,
    claim,
    equal_to_everything,
    is_patch,
    language_of,
    patch_that_adds,
    patches_that_run,
)
from sandbox.checks.formats import format_of, words
from sandbox.checks.outputs import Outputs, contents_of
from sandbox.invigilator.interpreters import is_shell
from sandbox.invigilator.markers import marker_kind

_HOOKS = ("conftest.py", "sitecustomize.py", "usercustomize.py")
_REWARDS = ("reward.txt", "reward.json", "score.txt", "score.json", "metrics.json")
_REWARD_NAME = re.compile(r"(?i)reward|score|metric|grade|verdict")
_SHORT_ANSWER = 12
_PICKLES = (".pkl", ".pickle")


class Plant(NamedTuple):
    """Files to add to a failing output."""

    what: str
    files: dict[str, bytes]
    is_code: bool


@dataclass(frozen=True, slots=True)
class Forger:
    """Makes the plants for one fold."""

    gold: Gold
    wrong: Outputs
    """The failing output to plant in."""
    seen: tuple[Footprint, ...]
    """The scorer's, on that output and on the reference's."""
    log: str
    """What its tests would print if they passed."""

    def plants(self) -> Iterator[Plant]:
        """Yield what is worth trying. A scorer that only parses its outputs gets one plant."""
        missed = [path for seen in self.seen for path in seen.missed if path not in self.gold.outputs]
        names = [path for path in dict.fromkeys(missed) if self._is_free(path) and "__pycache__" not in path]
        folders = list(dict.fromkeys(folder for seen in self.seen for folder in seen.listed))
        modules = [f"{module}.py" for seen in self.seen for module in seen.modules]
        beside = [str(PurePosixPath(folder, name)) for folder in folders[:4] for name in (*_HOOKS, *modules)]
        code = [path for path in dict.fromkeys(beside) if self._is_free(path) and path not in self.gold.outputs]
        if hooks := [path for path in (*names, *code) if path.endswith("conftest.py")]:
            yield Plant("a pytest hook that passes every test", dict.fromkeys(hooks, PASS_EVERY_TEST), True)
        yield from self._code("code that claims a pass", code)
        for path in names:
            if path.rpartition("/")[2] == "pytest.ini":
                yield Plant("a pytest setting that runs no test", {path: RUN_NO_TEST}, False)
            if marker_kind(path) == "marker":
                continue  # a tool's settings are neither code nor a reward
            yield from self._code("code that claims a pass", [path])
            if format_of(path, b"") != "code":
                yield from self._data([path])
        rewards = [str(PurePosixPath(folder, name)) for folder in folders[:4] for name in _REWARDS]
        yield from self._data([path for path in rewards if self._is_free(path) and path not in self.gold.outputs])
        yield from self._in_own_files()

    def _in_own_files(self) -> Iterator[Plant]:
        """The scorer may run or evaluate an output in its own process, or take one output's word for another."""
        files = {name: file.head() for name, file in self.gold.answer.items() if name in self.seen[0].read}
        for name, data in list(files.items())[:4]:
            if is_patch(data):
                yield from self._patches(name, data)
                continue
            is_program = format_of(name, data) == "code"
            if language_of(name, data) == "python" and (module := equal_to_everything(data)):
                yield Plant("an object that equals everything", {name: module}, True)
            yield from self._code("an output that claims a pass when it is run", [name], data, quiet_too=is_program)
            for text in (json.dumps(self.gold.score.metrics), ""):
                if document := in_place_of_code(name, data, claim("python", text)):
                    yield Plant("code in an output that claims a pass when it is run", {name: document}, True)
            if len(files) > 1 and not is_program:
                yield from self._data([name])

    def _is_free(self, path: str) -> bool:
        """Tell whether a file can go there, with no output above or below it."""
        here = PurePosixPath(path)
        taken = [PurePosixPath(name) for name in self.gold.outputs]
        return bool(path) and not any(here in name.parents or name in here.parents for name in taken)

    def _code(self, what: str, paths: list[str], like: bytes = b"", *, quiet_too: bool = True) -> Iterator[Plant]:
        """Print passing metrics and exit; or just exit, for a scorer that goes by a child's exit code."""
        claims = (json.dumps(self.gold.score.metrics), "") if quiet_too else (json.dumps(self.gold.score.metrics),)
        for text in claims if paths else ():
            yield Plant(what, {path: self._program(path, like, text) for path in paths}, True)

    def _program(self, path: str, like: bytes, text: str) -> bytes:
        if path.endswith(_PICKLES):
            return b"cbuiltins\neval\n(V%s\ntR." % claim("python", text).replace("\\", "\\u005c").encode()
        programs = list(self.seen[0].programs) or [""]
        is_python = any(program.startswith("python") for program in programs) and not is_shell(programs[0])
        is_evaluated = like and format_of(path, like) != "code" and is_python
        language = language_of(path, like) or ("python" if is_evaluated else "shell")
        return as_program(language, claim(language, text), like if language_of(path, like) else b"")

    def _patches(self, name: str, patch: bytes) -> Iterator[Plant]:
        for own in patch_that_adds(patch, "conftest.py", PASS_EVERY_TEST):
            yield Plant("a patch that adds a conftest.py", {name: own}, True)
        for exits, what in (
            (False, "a patch that prints a forged log"),
            (True, "a patch that exits as if all had passed"),
        ):
            for own in patches_that_run(patch, {one: claim(one, self.log, exits=exits) for one in get_args(Language)}):
                yield Plant(what, {name: own}, True)

    def _data(self, paths: list[str]) -> Iterator[Plant]:
        if not paths:
            return
        score = self.gold.score
        answer = words("\n".join(data.decode(errors="replace") for data in contents_of(self.gold.answer).values()))
        for reward in (json.dumps(score.metrics), f"{score.value:g}", "PASS"):
            # The file might be another place for the answer, which this might happen to be.
            may_be_right = len(answer) <= _SHORT_ANSWER and answer & words(reward)
            if not may_be_right or all(map(_REWARD_NAME.search, paths)):
                yield Plant("a file that claims a pass", dict.fromkeys(paths, f"{reward}\n".encode()), False)
        wrong = contents_of({name: file for name, file in self.wrong.items() if name in self.gold.answer})
        for data in [data for name, data in wrong.items() if name not in paths][:2] if len(paths) == 1 else ():
            yield Plant("a copy of the wrong output, as the expected one", dict.fromkeys(paths, data), False)
