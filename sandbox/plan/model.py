"""The plan: all that one fold gets and lacks, decided before anything runs.

A plan holds no secret, and it is stored with the run, where the invigilator reads it again. Its
`nodes` are not stored: they only say how to build the root. Host paths are absolute and real.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from sandbox.paths.names import absolute

WORKSPACE = "/workspace"
OUTPUT = "/workspace/output"
RUN = "/workspace/run"
"""Where the step before a scorer writes, and where the scorer then reads."""
HOME = "/home/agent"
AGENT = "agent"
HOSTNAME = "sandbox"
PRIVATE_PATHS = (OUTPUT, "/tmp", "/dev/shm", HOME)  # noqa: S108 - these are the guest's own
"""Writable in every sandbox."""
RUNNER_FOLDER = "/.sandbox"
"""Kept for the back ends: no entry may go there."""

_GIB = 1 << 30
_ADDED = {"added": True}
"""Marks a field that version 0.1.0 lacks. At its default it is left out of digests, so that old runs still resume."""


class Folder(msgspec.Struct, frozen=True, tag=True):
    """A folder that holds only the nodes below it."""

    guest_path: str


class Link(msgspec.Struct, frozen=True, tag=True):
    """A symbolic link, recreated and never followed."""

    guest_path: str
    target: str


class Content(msgspec.Struct, frozen=True, tag=True):
    """A file that we make: generated, or `host_path` with its held-out records filtered out."""

    guest_path: str
    data: bytes
    executable: bool = False
    host_path: str | None = None


class Bind(msgspec.Struct, frozen=True, tag=True):
    """A host file, or a host folder with all that is in it, shown unchanged."""

    guest_path: str
    host_path: str
    is_folder: bool
    size_bytes: int = 0
    """Of a file."""


Node = Folder | Link | Content | Bind


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A host path that the root shows, less whatever is absent from it."""

    host_path: str
    guest_path: str
    kind: Literal["visible", "tool", "system"]
    rule: str
    """Where it comes from, such as `sandbox.yaml:12: visible[1]`."""
    writable: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """A held-out file or folder. It need not exist."""

    host_path: str
    guest_paths: tuple[str, ...]
    """Wherever it would have appeared."""
    rule: str
    is_folder: bool = False
    held_records: tuple[str, ...] | None = None
    """For a record file, which does appear at `guest_paths`: the keys of the records left out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Absence:
    """Something that is no answer, left out of an entry: hidden, history, the policy, a socket."""

    host_path: str
    guest_path: str
    rule: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Guarded:
    """A host file or folder that is no answer, but tells how the fold is judged or what other folds did."""

    host_path: str
    kind: Literal["scorer", "policy", "runs"]
    rule: str = ""
    guest_path: str | None = None
    """Where it would be in the agent's own sandbox, if that has nothing else there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What a sandbox may consume. The defaults are well above what coding agents use."""

    timeout_s: float | None = 3600.0
    memory_bytes: int = 8 * _GIB
    cpus: float | None = None
    cpu_time_s: float | None = None
    processes: int = 2048
    """Threads count too."""
    tmp_bytes: int = 4 * _GIB
    """For each of /tmp and /dev/shm."""
    output_bytes: int = 2 * _GIB
    disk_bytes: int = 16 * _GIB
    """Added to HOME, the writable entries and the private layer together."""
    logs_bytes: int = 256 << 20
    """For each of a command's stdout and stderr."""
    events: int = 20_000_000
    tokens: int | None = field(default=None, metadata=_ADDED)
    cost: float | None = field(default=None, metadata=_ADDED)
    """In US dollars."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Image:
    """An image to take the system from: by `name`, from an `archive`, or built from `dockerfile`.

    The fields from `digest` on are filled in when it is fetched.
    """

    name: str | None = None
    dockerfile: str | None = None
    context: str | None = None
    args: dict[str, str] = field(default_factory=dict)
    archive: str | None = field(default=None, metadata=_ADDED)
    digest: str | None = field(default=None, metadata=_ADDED)
    """Of its configuration, which covers every layer. Docker calls this the image's ID."""
    pinned_name: str | None = field(default=None, metadata=_ADDED)
    """The name, with a digest, by which its registry gives just this image."""
    env: dict[str, str] = field(default_factory=dict, metadata=_ADDED)
    user: str | None = field(default=None, metadata=_ADDED)
    """Its USER as written: a name or a number, perhaps with `:group`."""
    workdir: str | None = field(default=None, metadata=_ADDED)
    entrypoint: tuple[str, ...] = field(default=(), metadata=_ADDED)
    problem: str | None = field(default=None, metadata=_ADDED)
    """Why it could not be fetched."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    """Who the agent is inside its sandbox, and where its commands start. On the host it always has `agent_ids`."""

    user: str = AGENT
    """A name or a number, perhaps with `:GROUP`. The sandbox's own /etc/passwd says who that is."""
    working_folder: str = WORKSPACE


@dataclass(frozen=True, slots=True, kw_only=True)
class Layers:
    """What lies under and over a root's nodes. By default nothing does, and the root is read-only."""

    lower: tuple[str, ...] = ()
    """The host folders of an unpacked image, lowest first."""
    absent: tuple[str, ...] = ()
    """Guest paths that whiteouts remove from them. Links among a path's parents are followed, and a last one is not."""
    writable: bool = False
    """Whether a private layer on top takes writes anywhere."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Secret:
    """A value that the launcher reads from its own environment when the sandbox starts.

    With an `upstream`, the agent gets a placeholder in `name` and a loopback URL in `url_env`, and
    the gateway adds the value. Without one, the value is passed in, and redacted from the run.
    """

    name: str
    from_env: str
    optional: bool = False
    upstream: str | None = None
    url_env: str | None = None
    header: str = "Authorization"
    web_tools: bool = False
    endpoints: tuple[str, ...] = field(default=(), metadata=_ADDED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """Something that must, or must not, happen."""

    must: bool
    action: Literal["read", "write", "run", "contact", "file", "reply"]
    subject: str = ""
    """A glob over guest paths (relative ones start at the workspace), or a host pattern."""
    pattern: str | None = None
    """A regular expression: over a reply, a file's final content, or a run's arguments."""
    name: str | None = None
    exit_code: int | None = field(default=None, metadata=_ADDED)
    """What a run must end with, to count."""
    at_turn: int = field(default=0, metadata=_ADDED)
    """The turn at whose end a file is judged, or 0 for the end of the fold."""

    @property
    def kept_as(self) -> str:
        """The name under which the content of its file is kept."""
        return f"turn {self.at_turn}: {self.guest_path}" if self.at_turn else self.guest_path

    @property
    def guest_path(self) -> str:
        """The guest path, or the glob over guest paths, that it names."""
        is_home = self.subject == "~" or self.subject.startswith("~/")
        return absolute(HOME + self.subject[1:] if is_home else self.subject, WORKSPACE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One command of the agent's. A policy with no `turns` has a single one, numbered 0."""

    number: int
    command: tuple[str, ...]
    prompt: str | None = None
    rules: tuple[Rule, ...] = ()
    user: str | None = field(default=None, metadata=_ADDED)
    """None stands for the plan's."""
    timeout_s: float | None = field(default=None, metadata=_ADDED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    """A glob under the output folder that the agent is to write."""

    path: str
    optional: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class TableScore:
    """A scorer of our own: the guest paths of two tables, and how to compare them."""

    output: str
    expected: str
    key: tuple[str, ...]
    tolerance: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """One sandbox: its root, its commands and what is held out of it."""

    fold: str
    project: str
    held: tuple[str, ...] = ()
    """The IDs of the target and its group."""
    entries: tuple[Entry, ...] = ()
    answers: tuple[Answer, ...] = ()
    absent: tuple[Absence, ...] = ()
    guarded: tuple[Guarded, ...] = field(default=(), metadata=_ADDED)
    generated: tuple[str, ...] = ()
    """Guest paths of the policy's `files`."""
    nodes: tuple[Node, ...] = ()
    """No node lies below a Bind, a Link or a Content. Parents that are not listed are implied."""
    image: Image | None = None
    layers: Layers = field(default=Layers(), metadata=_ADDED)
    identity: Identity = field(default=Identity(), metadata=_ADDED)
    env: dict[str, str] = field(default_factory=dict)
    """The whole environment, but for what secrets and the proxy add."""
    secrets: tuple[Secret, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = field(default=(), metadata=_ADDED)
    published: tuple[str, ...] = field(default=(), metadata=_ADDED)
    turns: tuple[Turn, ...] = ()
    rules: tuple[Rule, ...] = ()
    outputs: tuple[Output, ...] = ()
    output_from: str | None = None
    """For a scorer: the host folder to show, read-only, in place of a writable output folder."""
    transcript: str | None = None
    """The guest folder in which the agent keeps its own transcript."""
    keeps_conversation: bool = field(default=True, metadata=_ADDED)
    limits: Limits = Limits()
    prices: dict[str, Price] = field(default_factory=dict, metadata=_ADDED)
    scored_in: Literal["fresh", "copy", "live"] = field(default="fresh", metadata=_ADDED)
    reward_folder: str | None = field(default=None, metadata=_ADDED)
    """The guest folder in which the scorer writes its reward, if it does not print it."""
    table: TableScore | None = field(default=None, metadata=_ADDED)
    """For a scorer: what to compare, in place of a command."""
    submission: "Plan | None" = field(default=None, metadata=_ADDED)
    """For a scorer: the sandbox that first runs what the agent handed in."""
    lasts_in: str | None = field(default=None, metadata=_ADDED)
    """For a named sandbox: the host folder that keeps its home and its writable copies."""
    stage: str | None = field(default=None, metadata=_ADDED)
    earlier_stages: tuple[str, ...] = field(default=(), metadata=_ADDED)
    """Those that ran before it in its trial."""

    @property
    def has_own_users(self) -> bool:
        """Whether the sandbox has users of its own, root among them. By default it has only the agent."""
        return self.identity.user != AGENT or self.layers.writable

    @property
    def all_rules(self) -> list[Rule]:
        """Those of the whole run, and of each turn."""
        return [*self.rules, *(rule for turn in self.turns for rule in turn.rules)]


def without_unused_additions(value: object) -> object:
    """Return a plan, or a part of one, as plain data for its digest."""
    if isinstance(value, tuple):
        return [*map(without_unused_additions, value)]
    if not dataclasses.is_dataclass(value):
        return value
    fields = ((each, getattr(value, each.name)) for each in dataclasses.fields(value))
    return {
        each.name: without_unused_additions(own)
        for each, own in fields
        if not each.metadata or own not in (each.default, {})
    }
