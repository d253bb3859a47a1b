"""A Harbor task as a policy with one fold, over which the user's own is laid."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandbox.errors import PolicyError
from sandbox.paths.files import walk
from sandbox.paths.names import shorten
from sandbox.policy.compose import IMAGE_USER, Start, as_container, in_bytes, read_compose, without_variables
from sandbox.policy.layers import Layer
from sandbox.policy.loader import layer_of, validated
from sandbox.policy.models import Policy, Score
from sandbox.policy.places import Place
from sandbox.policy.task_files import HealthCheck, Phase, Step, TaskFile, read_task_file
from sandbox.policy.templates import escape_glob
from sandbox.policy.text_files import read_text, shown

TESTS, SOLUTION, REWARD_FOLDER = "/tests", "/solution", "/logs/verifier"
LOG_FOLDERS = ("/logs", "/logs/agent", "/logs/artifacts")
COMPOSE_VARIABLES = {"CONTEXT_DIR": ".", "TEST_DIR": TESTS} | dict.fromkeys(("MAIN_IMAGE_NAME", "CPUS", "MEMORY"), "")
"""Those that Harbor sets. The empty ones repeat what the task says elsewhere."""

_CONFIG = "task.toml"
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*(?:[ \t]*\n)*", re.IGNORECASE)
_WHOLE_VARIABLE = re.compile(r"\$\{[^}]+\}")
_VERIFIER_TIMEOUT_S = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskStep:
    """One turn of a task, and what happens round it. Commands of the harness's are written as scorers are."""

    name: str = ""
    user: str | None = None
    timeout_s: float | None = None
    work_files: str | None = None
    """A glob of what goes into the working folder first."""
    set_up: tuple[Score, ...] = ()
    solution: str | None = None
    """The folder that the reference gets for this step."""
    score: Score | None = None
    """None stands for the policy's."""
    needs: dict[str, float] = field(default_factory=dict)
    """The least rewards with which the next step follows."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """A task's policy, and what a policy cannot say."""

    name: str
    policy: Policy
    problem: str | None = None
    """Why it cannot be run."""
    start: Start = field(default_factory=Start)
    steps: tuple[TaskStep, ...] = (TaskStep(),)
    reward_is_mean: bool = True
    """Over its steps. If not, it is the last one's."""


def load_tasks(policy: Policy) -> list[Task]:
    """Return each task that `tasks` names. One that cannot be run has its `problem`, and stops no other."""
    where, top = policy.where("tasks"), Path(os.path.realpath(policy.root / os.path.expanduser(policy.tasks or "")))
    if other := next((key for key in ("folds", "turns", "stages") if getattr(policy, key)), None):
        raise PolicyError(f"{where} cannot go with `{other}`, which each task brings", "choose tasks with --fold")
    if not top.is_dir():
        raise PolicyError(f"{where} names no folder: {shown(top)}", f"paths start at {policy.root}")
    marks = (file for name in (_CONFIG, "instruction.md") for file in top.glob(f"*/{name}"))
    folders = [top] if (top / _CONFIG).exists() else sorted({file.parent for file in marks})
    if not folders:
        is_older = any(top.glob("*/task.yaml")) or (top / "task.yaml").exists()
        hint = "convert them with `harbor task migrate`" if is_older else "name a task's folder, or the one above it"
        raise PolicyError(f"{where} has no Harbor task: {shown(top)} holds no {_CONFIG}", hint)
    return [_load(policy, folder) for folder in folders]


def _load(policy: Policy, folder: Path) -> Task:
    try:
        return _Reader(policy, folder).task()
    except (PolicyError, ValueError, OverflowError) as error:
        problem = f"the task {folder.name} cannot be run: {error}"
    bare = {
        "folds": {"items": [{"id": folder.name, "instruction": ""}]},
        "agent": {"prompt": ""},
    }
    bare |= as_container({"name": folder.name}) | {"score": {"where": "live", "command": ["true"]}}
    return Task(name=folder.name, policy=_under(policy, bare, folder), problem=problem)


def _under(policy: Policy, keys: dict[str, Any], folder: Path) -> Policy:
    own = layer_of(policy)
    del own.data["tasks"]
    if "allow" in policy.network.model_fields_set:  # lists add up, and nothing could be added to `*`
        keys = keys | {"network": {}}
    layer = Layer()
    layer.add(Layer(keys, {(key,): Place(shown(folder / _CONFIG), None, (key,)) for key in keys}))
    layer.add(own)
    return validated(layer, Policy, policy.sources)


class _Reader:
    def __init__(self, policy: Policy, folder: Path) -> None:
        self._policy, self._folder = policy, folder
        self._file: TaskFile = read_task_file(folder / _CONFIG)
        self._parts = [folder / "steps" / step.name for step in self._file.steps]

    def task(self) -> Task:
        file = self._file
        if needs := file.unsupported():
            raise PolicyError(f"it needs {' and '.join(needs)}, which is not supported")
        if len(set(self._parts)) < len(self._parts):
            raise PolicyError("two of its steps have the same name")
        keys, start = self._container()
        policy = _under(self._policy, keys | self._agent() | self._scoring(), self._folder)
        if file.steps and policy.score and policy.score.where != "live":
            raise PolicyError("its steps are scored as they end, so it needs `score.where: live`")
        steps = [self._step(step, policy, is_first=not at) for at, step in enumerate(file.steps)]
        only = TaskStep(work_files=self._loose_files(), set_up=self._health_checks(file.environment.healthcheck))
        return Task(
            name=self._folder.name,
            policy=policy,
            start=start,
            steps=tuple(steps or [only]),
            reward_is_mean=file.multi_step_reward_strategy == "mean",
        )

    def _container(self) -> tuple[dict[str, Any], Start]:
        own, folder = self._file.environment, self._folder / "environment"
        if (compose := folder / "docker-compose.yaml").exists():
            keys, start = read_compose(compose, COMPOSE_VARIABLES)
        elif own.docker_image or self._policy.image or (folder / "Dockerfile").is_file():
            keys, start = as_container({"dockerfile": str(folder / "Dockerfile")}), Start()
        else:
            raise PolicyError("it has neither environment/Dockerfile nor a docker_image")
        if own.docker_image:
            keys["image"] = {"name": own.docker_image}
        self._default_user = keys["system"]["user"]
        keys["system"] |= _given(user=self._file.agent.user, workdir=own.workdir)
        keys["env"] = keys.get("env", {}) | self._variables(own, {**self._policy.env, **self._policy.secrets})
        is_cut_off = keys.get("network") == {"allow": []}
        keys["network"] = {"allow": [] if is_cut_off else self._file.hosts_of(self._file.agent)}
        timeouts = [step.agent.timeout_sec or self._file.agent.timeout_sec for step in self._file.steps]
        keys["limits"] = keys.get("limits", {}) | _given(
            timeout=(sum(filter(None, timeouts)) if all(timeouts) else None)
            if timeouts
            else self._file.agent.timeout_sec,
            cpus=own.cpus,
            memory=own.memory_mb << 20 if own.memory_mb else own.memory and in_bytes(own.memory),
            disk=own.storage_mb << 20 if own.storage_mb else own.storage and in_bytes(own.storage),
        )
        return keys, start

    def _agent(self) -> dict[str, Any]:
        texts = [_CANARY.sub("", read_text(part / "instruction.md", 1 << 20)) for part in self._parts or [self._folder]]
        item = {"id": self._folder.name, "instruction": texts[0], "instructions": texts}
        turns = [{"prompt": f"{{target.instructions.{at}}}"} for at in range(len(self._parts))]
        return {"folds": {"items": [item]}, "agent": {"prompt": "{target.instruction}"}, "turns": turns}

    def _scoring(self) -> dict[str, Any]:
        file, places = self._file, [self._folder, *self._parts]
        for part in self._parts or [self._folder]:
            if not any((place / "tests/test.sh").is_file() for place in (part, self._folder)):
                raise PolicyError(f"it has no {shown(part / 'tests/test.sh')}")
        tests = [place for place in places if (place / "tests").is_dir()]
        own = self._policy.model_dump().get("score") or {}
        keys: dict[str, Any] = {
            "answers": [
                self._glob(one) for place in places for one in (place / "tests", place / "solution") if one.is_dir()
            ],
            "score": {
                "where": "live",
                "command": _script(f"{TESTS}/test.sh"),
                "visible": [
                    {"from": self._glob(place / "tests"), "to": f"{TESTS}/{place.name}" if self._parts else TESTS}
                    for place in tests
                ],
                "reward": REWARD_FOLDER,
                "user": self._default_user if file.verifier.user is None else file.verifier.user,
                "env": self._variables(file.verifier, {**own.get("env", {}), **own.get("secrets", {})}),
                "network": {"allow": file.hosts_of(file.verifier)},
                "timeout": file.verifier.timeout_sec or _VERIFIER_TIMEOUT_S,
                "metric": "reward",
                "pass_mark": 1,
            },
        }
        if self._policy.score and "allow" in self._policy.score.network.model_fields_set:
            del keys["score"]["network"]
        if all(map(self._solution_of, self._parts or [self._folder])):
            variables = {"DEBIAN_FRONTEND": "noninteractive"} | self._variables(file.solution, {})
            shown_to_it = (
                [] if self._parts else [{"from": self._solution_of(self._folder), "to": SOLUTION, "writable": True}]
            )
            command = ["env", *map("=".join, variables.items()), *_script(f"{SOLUTION}/solve.sh")]
            keys["check"] = {"reference": {"command": command, "visible": shown_to_it}}
        return keys

    def _step(self, step: Step, policy: Policy, *, is_first: bool) -> TaskStep:
        folder, file = self._folder / "steps" / step.name, self._file
        tests = {
            name: self._glob(Path(entry.path))
            for place in (self._folder / "tests", folder / "tests")
            for name, entry in (walk(place) if place.is_dir() else ())
            if not entry.is_dir()
        }
        score = policy.model_dump(by_alias=True, exclude_unset=True)["score"]
        score["visible"] = [{"from": source, "to": f"{TESTS}/{name}"} for name, source in tests.items()]
        score["env"] |= self._variables(step.verifier, score["env"] | score.get("secrets", {}))
        network = None if step.verifier.hosts is None else {"allow": step.verifier.hosts}
        score |= _given(user=step.verifier.user, timeout=step.verifier.timeout_sec, network=network)
        user = None if step.agent.user is None else str(step.agent.user)
        set_up = [self._command(["bash", "setup.sh"], user=user)] if (folder / "workdir/setup.sh").exists() else []
        ready = self._health_checks(file.environment.healthcheck if is_first else None)
        least = step.min_reward
        return TaskStep(
            name=step.name,
            user=user,
            timeout_s=None if self._policy.limits.timeout else step.agent.timeout_sec or file.agent.timeout_sec,
            work_files=self._contents(folder / "workdir"),
            set_up=(*ready, *set_up, *self._health_checks(step.healthcheck)),
            solution=self._solution_of(folder),
            score=Score.model_validate(score),
            needs=least if isinstance(least, dict) else _given(reward=least),
        )

    def _health_checks(self, check: HealthCheck | None) -> tuple[Score, ...]:
        if check is None:
            return ()
        patience_s = check.start_period_sec + check.retries * check.interval_sec + check.timeout_sec
        loop = ["sh", "-c", 'until bash -c "$0"; do sleep 1; done', check.command]
        return (self._command(loop, timeout=patience_s, user=IMAGE_USER),)

    def _command(self, command: list[str], **keys: object) -> Score:
        network = {"allow": self._file.hosts_of()}
        return Score.model_validate({"where": "live", "command": command, "network": network, **_given(**keys)})

    def _loose_files(self) -> str | None:
        """Beside a ready image, `environment/` may hold files for the working folder."""
        folder = self._folder / "environment"
        is_built = any((folder / name).exists() for name in ("Dockerfile", "docker-compose.yaml"))
        return None if is_built else self._contents(folder)

    def _contents(self, folder: Path) -> str | None:
        return f"{self._glob(folder)}/*" if folder.is_dir() and any(folder.iterdir()) else None

    def _solution_of(self, part: Path) -> str | None:
        found = (place / "solution" for place in (part, self._folder) if (place / "solution/solve.sh").is_file())
        return next(map(self._glob, found), None)

    def _variables(self, phase: Phase, overridden: dict[str, Any]) -> dict[str, str]:
        where = shown(self._folder / _CONFIG)
        return {
            name: without_variables(text, where, {}) if _WHOLE_VARIABLE.fullmatch(text) else text
            for name, text in phase.env.items()
            if name not in overridden
        }

    def _glob(self, path: Path) -> str:
        return escape_glob(shorten(str(path), str(self._policy.root)))


def _script(guest_path: str) -> list[str]:
    return ["bash", "-c", 'chmod +x "$0" 2> /dev/null; if [ -x "$0" ]; then "$0"; else bash "$0"; fi', guest_path]


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
