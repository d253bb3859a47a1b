"""The policy, as people write it in YAML or in Python. docs/policy.md describes each key.

Short forms become the long ones on validation, so readers see only models, tuples and dicts.
"""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from sandbox.policy.fields import (
    Command,
    Duration,
    Host,
    Id,
    Label,
    Loaded,
    Memory,
    Model,
    Name,
    OutputGlob,
    Overlay,
    Published,
    Regex,
    Size,
    Text,
    Url,
    Variable,
)
from sandbox.policy.units import MAX_CPUS, MAX_PROCESSES, MIN_CPUS

Action = Literal["read", "write", "run", "contact", "file", "reply"]
_ACTIONS: tuple[Action, ...] = ("read", "write", "run", "contact", "file", "reply")


class ItemGlob(Model):
    """One item for each path that matches, with the fields id, path, name, stem and parent."""

    glob: Name


def _items(value: Any, _handler: Any) -> Any:
    """Choose the form by its type, so that an error speaks of that form alone."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return tuple(value)
    if isinstance(value, dict | ItemGlob):
        return ItemGlob.model_validate(value)
    raise ValueError("must be a file, a list of items or {glob: PATTERN}")


def _pool(value: Any, handler: Any) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("must be a list of IDs, or the field in which each item lists its own") from None


class Folds(Model):
    """The items, and which of them each fold holds out."""

    items: Annotated[str | tuple[Any, ...] | ItemGlob, WrapValidator(_items)]
    key: Name = "id"
    targets: tuple[Id, ...] | None = None
    groups: tuple[tuple[Id, ...], ...] = ()
    pool: Annotated[tuple[Id, ...] | Name, WrapValidator(_pool)] | None = None
    """The only items whose answers a fold is shown, or the target's field that lists them. None stands for all."""


class Visible(Model):
    """A path or glob that the agent sees, read-only unless `writable`."""

    short_form = "from"
    from_: Name = Field(validation_alias="from", serialization_alias="from")
    to: Name | None = None
    optional: bool = False
    writable: bool = False


class Answer(Model):
    """A path or glob that is absent, or with `records`, a file shown without its held-out records."""

    short_form = "path"
    path: Name
    records: Name | None = None
    fields: tuple[Name, ...] = ()
    stub: bool = False
    optional: bool = False

    @model_validator(mode="after")
    def _stub_needs_records(self) -> Self:
        if self.stub and not self.records:
            raise ValueError("has `stub` but no `records`, which names the field that holds each record's ID")
        return self


class Allow(Model):
    """A leak that is accepted: in a path, of a token, or of that token in that path."""

    short_form = "path"
    path: Name | None = None
    token: Name | None = None
    reason: Text | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if self.path is None and self.token is None:
            raise ValueError("needs a path, a token or both")
        return self


class Leaks(Model):
    """Text that gives an answer away, and the leaks that are accepted."""

    tokens: tuple[Name, ...] = ()
    allow: tuple[Allow, ...] = ()


class File(Model):
    """A generated file: a text, or a template in the project, with its placeholders filled in."""

    short_form = "text"
    text: Text | None = None
    template: Name | None = None
    executable: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self._with_one_of("text", "template")


class Secret(Model):
    """A value from the launcher's environment. With an `upstream`, the agent never sees it."""

    from_env: Variable | None = None
    """None stands for the secret's own name."""
    optional: bool = False
    upstream: Url | None = None
    upstream_env: Variable | None = None
    url_env: Variable | None = None
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] = "Authorization"
    web_tools: bool = False
    endpoints: tuple[Name, ...] = ()
    """The only paths below the upstream's that may be asked for, as globs. With none, any may."""
    unless: tuple[Variable, ...] = ()
    """It is left out if one of these is set in the launcher's environment."""

    @model_validator(mode="after")
    def _gateway_is_whole(self) -> Self:
        if self.upstream and not self.url_env:
            raise ValueError("has an `upstream` but no `url_env`, the variable that tells the agent where to call")
        if not self.upstream and (self.url_env or self.upstream_env):
            raise ValueError("needs an `upstream`, or else the agent would be given the value itself")
        return self


_SecretOrBlank = Annotated[
    Secret, BeforeValidator(lambda value: {} if value is None else value, json_schema_input_type=Secret | None)
]


class Image(Model):
    """An image to take the system from: by name, from an archive, or built from a Dockerfile."""

    short_form = "name"
    name: Name | None = None
    archive: Name | None = None
    dockerfile: Name | None = None
    context: Name | None = None
    args: dict[str, Text] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.name or self.archive) and (self.context or self.args):
            raise ValueError("has `context` or `args`, which go with `dockerfile` and not with `name` or `archive`")
        if self.archive and not self.dockerfile:
            return self  # a name then chooses among the images in it
        return self._with_one_of("name", "archive", "dockerfile")


class System(Model):
    """Who the agent is, whether the system takes writes, and where commands start."""

    user: Id = "agent"
    writable: bool = False
    workdir: Name = "/workspace"


class Output(Model):
    """A glob under /workspace/output that the agent is to write."""

    short_form = "path"
    path: OutputGlob
    optional: bool = False


class Agent(Model):
    """The program under test."""

    command: Command | None = None
    prompt: Text | None = None
    model: Name | None = None
    model_args: tuple[Text, ...] = ()
    continue_command: Command | None = None
    transcript: Name | None = None
    keep_conversation: bool = True


class Condition(Model):
    """Something that the agent does, writes or says."""

    read: Name | None = None
    write: Name | None = None
    run: Name | None = None
    contact: Name | None = None
    file: Name | None = None
    reply: Regex | None = None
    args: Regex | None = None
    matches: Regex | None = None
    exit: Annotated[int, Field(ge=0, le=255, strict=True)] | None = None
    at: Literal["end", "turn"] | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.args is not None and self.run is None:
            raise ValueError("has `args`, which goes only with `run`")
        if self.matches is not None and self.file is None:
            raise ValueError("has `matches`, which goes only with `file`")
        if self.exit is not None and self.run is None:
            raise ValueError("has `exit`, which goes only with `run`")
        if self.at is not None and self.file is None:
            raise ValueError("has `at`, which goes only with `file`")
        if "/" in (self.contact or ""):  # it could never match, so a `must_not` would pass in silence
            raise ValueError("has a `contact` that is no host: write host, *.host or host:port, with no scheme or path")
        return self._with_one_of(*_ACTIONS)

    @property
    def action(self) -> Action:
        """Which of the six keys is set."""
        return next(action for action in _ACTIONS if getattr(self, action) is not None)

    @property
    def subject(self) -> str:
        """The glob or host pattern. A reply has none."""
        return self.read or self.write or self.run or self.contact or self.file or ""

    @property
    def pattern(self) -> str | None:
        """The regular expression, if there is one."""
        return self.reply or self.args or self.matches


class Rule(Model):
    """Something that must, or must not, happen."""

    must: Condition | None = None
    must_not: Condition | None = None
    name: Name | None = None

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        return self._with_one_of("must", "must_not")

    @property
    def condition(self) -> Condition:
        """Whichever of `must` and `must_not` is set."""
        return next(condition for condition in (self.must, self.must_not) if condition)


class Turn(Model):
    """One step in the same sandbox: a prompt for the agent, or a command."""

    short_form = "prompt"
    prompt: Text | None = None
    command: Command | None = None
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.prompt is None and self.command is None:
            raise ValueError("needs a prompt or a command")
        return self


class Network(Model):
    """The hosts that a sandbox may reach, and its ports that the host may."""

    allow: tuple[Host, ...] = ()
    deny: tuple[Host, ...] = ()
    publish: tuple[Published, ...] = ()


class Submission(Model):
    """A step before the scorer, which runs what the agent handed in where the answers are still absent."""

    command: Command
    visible: tuple[Visible, ...] = ()
    timeout: Duration | None = None


class Table(Model):
    """An output that is scored by comparing it with an expected table."""

    output: OutputGlob
    expected: Name
    key: Annotated[tuple[Name, ...], BeforeValidator(lambda key: [key] if isinstance(key, str) else key)] = ()
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0


class Score(Model):
    """The scorer: a command that prints one JSON object of metrics, or a comparison of tables."""

    command: Command | None = None
    table: Table | None = None
    where: Literal["fresh", "copy", "live"] = "fresh"
    run: Submission | None = None
    reward: Name | None = None
    """A folder in which the command writes `reward.txt` or `reward.json`, in place of printing its metrics."""
    user: Id | None = None
    network: Network = Field(default_factory=Network)
    secrets: dict[Variable, _SecretOrBlank] = Field(default_factory=dict)
    visible: tuple[Visible, ...] = ()
    tools: tuple[Name, ...] | None = None
    """None stands for the policy's own tools."""
    env: dict[Variable, Text] = Field(default_factory=dict)
    timeout: Duration | None = None
    metric: Name | None = None
    pass_mark: Annotated[float, Field(allow_inf_nan=False)] | None = None

    @property
    def handed_in(self) -> str | None:
        """The output that `table` scores. With `run`, it scores what that leaves instead."""
        return self.table.output if self.table and not self.run else None

    @model_validator(mode="before")
    @classmethod
    def _table_has_marks(cls, value: Any) -> Any:
        return (
            {"metric": "accuracy", "pass_mark": 1} | value if isinstance(value, dict) and value.get("table") else value
        )

    @model_validator(mode="after")
    def _fits_its_place(self) -> Self:
        if self.command and self.table:
            raise ValueError("has both `command` and `table`, but there is one scorer")
        if self.where != "fresh" and (self.run or self.table or self.tools is not None):
            raise ValueError(f"has `run`, `table` or `tools`, but with `where: {self.where}` it has the agent's system")
        if self.where == "live" and not all(secret.upstream for secret in self.secrets.values()):
            raise ValueError(
                "has a secret with no `upstream`, which the agent's processes could read: use `where: copy`"
            )
        if self.network.publish:
            raise ValueError("has `network.publish`, but only the agent's ports can be published")
        return self


class Solution(Model):
    """A program of known quality, which `sandbox check` runs in place of the agent."""

    command: Command
    visible: tuple[Visible, ...] = ()
    name: Name | None = None


def _splits(value: Any, handler: Any) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("must be an item's field, or a mapping of names to lists of IDs") from None


class Check(Model):
    """What `sandbox check` needs to test the evaluation itself."""

    reference: Solution | None = None
    wrong: tuple[Solution, ...] = ()
    many_right: bool = False
    partial: tuple[Solution, ...] = ()
    splits: Annotated[str | dict[str, tuple[Id, ...]], WrapValidator(_splits)] | None = None
    label: Name | None = None
    text: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _knows_a_wrong_answer(self) -> Self:
        if self.many_right and not self.wrong:
            raise ValueError("`many_right` needs a nearly right solution in `wrong`, to show what the scorer rejects")
        return self


class Limits(Model):
    """What one sandbox may consume. Once validated, times are seconds, sizes are bytes, and None is the default."""

    timeout: Duration | None = None
    memory: Memory | None = None
    cpus: Annotated[float, Field(ge=MIN_CPUS, le=MAX_CPUS)] | None = None
    cpu_time: Duration | None = None
    processes: Annotated[int, Field(gt=0, le=MAX_PROCESSES)] | None = None
    tmp: Size | None = None
    output: Size | None = None
    disk: Size | None = None
    logs: Size | None = None
    events: Annotated[int, Field(gt=0)] | None = None
    tokens: Annotated[int, Field(gt=0)] | None = None
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In US dollars."""


_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Model):
    """US dollars for a million of a model's tokens."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    """For input that is read from the cache. None stands for the price of other input."""


class Skip(Model):
    """An earlier stage's output that makes a stage needless: by being there, or by what it holds."""

    short_form = "output"
    output: OutputGlob
    matches: Regex | None = None


def _skip(value: Any, _handler: Any) -> Any:
    return value if isinstance(value, bool) else Skip.model_validate(value)


class Policy(Loaded):
    """What each fold sees and lacks, what runs in it, and how it is scored."""

    version: Literal[1] = 1
    extends: tuple[Name, ...] = ()
    root: Path = Path()
    folds: Folds | None = None
    tasks: Name | None = None
    visible: tuple[Visible, ...] = ()
    hide: tuple[Name, ...] = ()
    answers: tuple[Answer, ...] = ()
    leaks: Leaks = Field(default_factory=Leaks)
    files: dict[Name, File] = Field(default_factory=dict)
    tools: tuple[Name, ...] = ()
    image: Image | None = None
    system: System = Field(default_factory=System)
    env: dict[Variable, Text] = Field(default_factory=dict)
    secrets: dict[Variable, _SecretOrBlank] = Field(default_factory=dict)
    network: Network = Field(default_factory=Network)
    agent: Agent = Field(default_factory=Agent)
    turns: tuple[Turn, ...] = ()
    rules: tuple[Rule, ...] = ()
    outputs: tuple[Output, ...] = ()
    score: Score | None = None
    check: Check = Field(default_factory=Check)
    limits: Limits = Field(default_factory=Limits)
    prices: dict[Name, Price] = Field(default_factory=dict)
    conditions: dict[Label, Overlay] = Field(default_factory=dict)
    stages: dict[Label, Overlay] = Field(default_factory=dict)
    skip: Annotated[bool | Skip, WrapValidator(_skip)] = False

    @field_validator("score")
    @classmethod
    def _score_is_whole(cls, score: Score | None, info: ValidationInfo) -> Score | None:
        """A task brings the rest of its scorer."""
        if score is None or info.data.get("tasks"):
            return score
        if score.where == "fresh" and (score.reward or score.user):
            raise ValueError("has `reward` or `user`, which need `where: copy` or `where: live`")
        return score._with_one_of("command", "table")

    @classmethod
    def load(cls, path: str | os.PathLike[str] = "sandbox.yaml") -> "Policy":
        """Read a YAML or Python policy, with all that it extends. Raise PolicyError if it is wrong."""
        from sandbox.policy.loader import Loader  # slow to import, for its YAML parser

        return Loader(Policy).load(path)
