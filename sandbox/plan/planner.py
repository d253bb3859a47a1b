"""Turns a policy and one of its items into a plan."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sandbox.errors import UsageError
from sandbox.paths.names import absolute, is_url, is_within, nearest
from sandbox.plan import files, settings
from sandbox.plan.answers import AnswerRules, Held, locate
from sandbox.plan.derived_files import DerivedFiles
from sandbox.plan.destinations import guest_path
from sandbox.plan.disk import Disk
from sandbox.plan.exclusions import Exclusion, Exclusions, own_exclusions
from sandbox.plan.image import ImageFiles, Images, Progress, host_path_in_image
from sandbox.plan.model import RUN, WORKSPACE, Answer, Entry, Folder, Guarded, Image, Layers, Plan, Turn
from sandbox.plan.root import base_environment, compose_root, hidden_paths
from sandbox.plan.tools import Toolset, find_tools
from sandbox.plan.tree import Made, Source
from sandbox.plan.view import View
from sandbox.plan.visible import VisibleRules
from sandbox.policy.ids import loose_id
from sandbox.policy.items import held_groups, load_items, pool_of, target_ids
from sandbox.policy.loading import resolve
from sandbox.policy.models import Network, Policy, Score, Solution, Visible
from sandbox.policy.suggestions import suggest
from sandbox.policy.tasks import Task
from sandbox.policy.templates import Item, expand, expand_globs, scopes

_ONLY_FOLD = "1"


class HeldOut(NamedTuple):
    """What the policy holds out for one item."""

    paths: tuple[str, ...]
    """Real host files and folders that exist."""
    records: tuple[tuple[str, str], ...]
    """Each record file that has the item, with the text of its records."""
    tokens: tuple[str, ...]


class Planner:
    """Makes each fold's plan on demand, from one walk of the sources. Threads may share it.

    `exclude` names host folders, such as run stores, to subtract from every mount. A fold's image is fetched when
    its plan is made. Without `fetches_images`, the plans say only what the policy does, and those with one cannot run.
    A planner that is made `beside` another shares its walk and its images.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        exclude: Iterable[str | os.PathLike[str]] = (),
        fetches_images: bool = True,
        task: Task | None = None,
        beside: "Planner | None" = None,
    ) -> None:
        self.task = task
        self._stores = [os.path.realpath(folder) for folder in exclude]
        self._fetches_images = fetches_images
        self.images: Images = beside.images if beside and fetches_images else Images()
        self.policy = policy = resolve(policy)
        self.items = load_items(policy)
        self.fold_ids = target_ids(policy, self.items) if policy.folds else [_ONLY_FOLD]
        self.disk: Disk = beside.disk if beside else Disk()
        """The files as the plans see them. The functions in `sources` take it."""
        self._project = str(policy.root)
        self._folds = set(self.fold_ids)
        self._groups = held_groups(policy, self.items)
        self._answers = AnswerRules(policy, self.items, self.fold_ids, self.disk, self._known_image)
        self._visible = VisibleRules(self._project, self.disk, has_image=policy.image is not None)
        self._derived_files = DerivedFiles(self.disk)
        self._base_exclusions = own_exclusions(self._project, self._stores)
        self._base_exclusions.add(self._project, Exclusion("the project is shown only by `visible`", "default"))
        for source in policy.sources:
            self._exclude(self._base_exclusions, str(source), Exclusion("the policy is never shown"))

    def select(self, fold_ids: Iterable[str] = (), skip: Iterable[str] = (), first: int | None = None) -> list[str]:
        """Return the folds that are named, or else all, less `skip`, and at most the `first` so many."""
        named = dict.fromkeys(map(self._known, fold_ids))
        skipped = set(map(self._known, skip))
        if first is not None and first < 1:
            raise UsageError(f"cannot take the first {first} folds", "ask for one or more")
        selected = [fold for fold in named or self.fold_ids if fold not in skipped][:first]
        if not selected:
            raise UsageError("there are no folds left, because every one was skipped", "skip fewer")
        return selected

    def fetch_images(self, fold_ids: Iterable[str], progress: Progress | None = None) -> None:
        """Fetch some folds' images ahead of their plans. Raises SandboxError if not one of them can be had."""
        self.images.fetch_all(self.wanted_images(fold_ids), progress)

    def wanted_images(self, fold_ids: Iterable[str]) -> list[Image]:
        """Return some folds' images, as the policy names them."""
        folds = fold_ids if self.policy.image else ()
        return [image for fold in folds if (image := self._wanted_image(self._held_items(fold)[0]))]

    def image(self, fold: str) -> ImageFiles | None:
        """Return a fold's image, with its ENV, USER and WORKDIR, or with the `problem` that kept it from us."""
        return self._image_of(self._held_items(fold)[0], fetches=True)

    @functools.cached_property
    def as_written(self) -> "Planner":
        """A planner whose plans take nothing from their images, so that a digest of one is of the policy alone."""
        if self.policy.image is None:
            return self
        return Planner(self.policy, exclude=self._stores, fetches_images=False, task=self.task, beside=self)

    def plan(self, fold: str) -> Plan:
        """Return a fold's plan, or raise PolicyError."""
        return self._agent_plan(fold, settings.turns(self.policy, self._held_items(fold)), ())

    def solution_plan(self, fold: str, solution: Solution) -> Plan:
        """Return a fold's plan with a solution in the agent's place. Its own entries may show answers."""
        keys = self._keys_of(solution)
        command = settings.command(solution.command, self._held_items(fold), self.policy.where(*keys, "command"))
        extra = self._sources(fold, solution.visible, (*keys, "visible"), self._base_exclusions)
        count = len(self.policy.turns) if self.task else 0  # a task's solution has a part for each step
        turns = tuple(Turn(number=number, command=command) for number in range(1, count + 1) or [0])
        return self._agent_plan(fold, turns, extra)

    def view(self, fold: str) -> Plan:
        """Return only a fold's entries, answers and rules, to judge a run that was made elsewhere."""
        answers, exclusions = self._subtractions(fold)
        # The run's inputs need not be on this machine.
        visible = self._sources(fold, _if_here(self.policy.visible), ("visible",), exclusions)
        made = files.generate(self.policy, self._held_items(fold)[0], exclusions)
        plan = self._compose(fold, visible, made, Toolset(), exclusions, answers, (), will_run=False)
        rules = settings.rules(self.policy, self.policy.rules, self._held_items(fold), ("rules",))
        outputs = settings.outputs(self.policy, self._held_items(fold))
        plan = _connected(plan, self.policy.network)
        return dataclasses.replace(plan, rules=rules, outputs=outputs, guarded=self._guarded(plan))

    def score_plan(self, fold: str, output_host_path: str | os.PathLike[str]) -> Plan | None:
        """Return the scorer's plan, if there is a scorer. Its entries show answers."""
        policy, score = self.policy, self.policy.score
        if score is None:
            return None
        plan = dataclasses.replace(self.harness_plan(fold, score), output_from=os.path.realpath(output_host_path))
        if score.table:
            plan = dataclasses.replace(plan, table=settings.table(policy, score.table, self._held_items(fold)[0]))
        step = self.submission_plan(fold)
        return dataclasses.replace(plan, submission=step and dataclasses.replace(step, output_from=plan.output_from))

    def harness_plan(self, fold: str, score: Score) -> Plan:
        """Return the plan of a scorer, or of another command that is not the agent's and is written as one."""
        policy, held, is_fresh = self.policy, self._held_items(fold), score.where == "fresh"
        visible = self._scorers_sources(fold, score)
        turns = self._one_turn(fold, score.command, ("score", "command")) if score.command else ()
        plan = self._compose(fold, visible, [], self._score_tools, self._base_exclusions, [], turns)
        identity = settings.identity(policy, held[0], plan.image, score.user)
        inherited = {} if is_fresh else settings.environment(policy, policy.env, held[0], ("env",))
        return dataclasses.replace(
            _connected(plan, score.network),
            env=plan.env | inherited | settings.environment(policy, score.env, held[0], ("score", "env")),
            secrets=settings.secrets(policy, score.secrets, ("score", "secrets")),
            identity=dataclasses.replace(identity, working_folder=WORKSPACE) if is_fresh else identity,
            limits=dataclasses.replace(settings.limits(policy, score.timeout), tokens=None, cost=None),
            scored_in=score.where,
            reward_folder=score.reward and guest_path(score.reward, policy.where("score", "reward")),
        )

    def _scorers_sources(self, fold: str, score: Score, *, if_here: bool = False) -> list[Source]:
        table = [Visible(from_=score.table.expected, to=settings.EXPECTED)] if score.table else []
        return [
            source
            for rules, keys in ((score.visible, ("score", "visible")), (table, ("score", "table", "expected")))
            for source in self._sources(fold, _if_here(rules) if if_here else rules, keys, self._base_exclusions)
        ]

    def submission_plan(self, fold: str) -> Plan | None:
        """Plan the step before the scorer: the agent's view and the step's entries, with no answers and no network."""
        if not ((score := self.policy.score) and (run := score.run)):
            return None
        keys = ("score", "run")
        extra = self._sources(fold, run.visible, (*keys, "visible"), self._subtractions(fold)[1])
        plan = self._agent_plan(fold, self._one_turn(fold, run.command, (*keys, "command")), extra, shows_answers=False)
        folder = Entry(
            host_path=os.devnull, guest_path=RUN, kind="visible", rule=self.policy.where(*keys), writable=True
        )
        return dataclasses.replace(
            _connected(plan, Network()),
            entries=(*plan.entries, folder),
            nodes=(*plan.nodes, Folder(RUN)),
            secrets=(),
            outputs=(),
            limits=settings.limits(self.policy, run.timeout or score.timeout),
        )

    def _one_turn(self, fold: str, words: Sequence[str], keys: settings.Keys) -> tuple[Turn, ...]:
        return (Turn(number=0, command=settings.command(words, self._held_items(fold), self.policy.where(*keys))),)

    def held_out(self, item_id: str) -> HeldOut:
        """Return the answers and tokens of one item, without those of its group or those common to all folds."""
        found = self._answers.of_item(item_id) if item_id in self.items else []
        item = self.items.get(item_id, {})
        real = [held for held in found if self.disk.kind(held.host_path) in ("file", "folder")]
        records = {held.host_path: held.records.text_of(item_id) for held in real if held.records}
        tokens = (
            token
            for index, text in enumerate(self.policy.leaks.tokens)
            for token in expand(text, item, [item], where=self.policy.where("leaks", "tokens", index))
        )
        return HeldOut(
            paths=tuple(dict.fromkeys(held.host_path for held in real if not held.records)),
            records=tuple((path, text) for path, text in records.items() if text),
            tokens=tuple(dict.fromkeys(tokens)),
        )

    def rules_by_path(self, item_id: str | None) -> dict[str, Held]:
        """Return how each of one item's answers is held out or, with None, each of those common to all folds."""
        found = self._common[0] if item_id is None else self._answers.of_item(item_id)
        return {held.host_path: held for held in found}

    @functools.cached_property
    def common_answers(self) -> tuple[str, ...]:
        """The real host files and folders that are answers in every fold."""
        paths = dict.fromkeys(held.host_path for held in self._common[0])
        return tuple(path for path in paths if self.disk.kind(path) in ("file", "folder"))

    def stated(self, fold: str) -> tuple[str, ...]:
        """Return the values that the policy itself substitutes for `{target.*}` in what the fold gets."""
        target = self._held_items(fold)[0]
        texts = [files.source_text(self.policy, name, target) for name in self.policy.files]
        return settings.stated(self.policy, target, texts)

    def _known(self, fold: str) -> str:
        if fold in self._folds:
            return fold
        if match := next((known for known in self.fold_ids if loose_id(known) == loose_id(fold)), None):
            return match
        if fold in self.items:
            raise UsageError(f"item {fold} is not a target, so it has no fold", "add it to folds.targets")
        raise UsageError(f"there is no fold {fold}", suggest(str(fold), self.fold_ids, "folds"))

    def _held_ids(self, fold: str) -> tuple[str, ...]:
        fold = self._known(fold)
        return (fold, *(mate for mate in self._groups.get(fold, ()) if mate != fold)) if self.items else ()

    def _held_items(self, fold: str) -> list[Item]:
        return [self.items[member] for member in self._held_ids(fold)] or [{}]

    def _keys_of(self, solution: Solution) -> settings.Keys:
        check = self.policy.check
        for key, solutions in (("wrong", check.wrong), ("partial", check.partial)):
            if solution in solutions:
                return "check", key, solutions.index(solution)
        return "check", "reference"

    def _agent_plan(
        self, fold: str, turns: tuple[Turn, ...], extra: Sequence[Source], *, shows_answers: bool = True
    ) -> Plan:
        policy, held = self.policy, self._held_items(fold)
        answers, exclusions = self._subtractions(fold)
        visible = [*self._sources(fold, policy.visible, ("visible",), exclusions), *extra]
        if self.task:
            paired = zip(turns, self.task.steps, strict=False)
            turns = tuple(dataclasses.replace(turn, user=step.user, timeout_s=step.timeout_s) for turn, step in paired)
        plan = self._compose(
            fold, visible, files.generate(policy, held[0], exclusions), self._tools, exclusions, answers, turns
        )
        transcript, score = policy.agent.transcript, policy.score or Score()
        shown = {source.entry.guest_path for source in extra if shows_answers}
        if score.where != "fresh":
            settings.require_room_for_scorer(policy, plan, [one.entry for one in self._scorers_sources(fold, score)])
        return dataclasses.replace(
            _connected(plan, policy.network),
            answers=_outside(plan.answers, shown) if shown else plan.answers,
            guarded=self._guarded(plan),
            scored_in=score.where,
            reward_folder=score.reward and guest_path(score.reward, policy.where("score", "reward")),
            prices=settings.prices(policy),
            env=plan.env | settings.environment(policy, policy.env, held[0], ("env",)),
            secrets=settings.secrets(policy, policy.secrets, ("secrets",)),
            rules=settings.rules(policy, policy.rules, held, ("rules",)),
            outputs=settings.outputs(policy, held),
            transcript=transcript and guest_path(transcript, policy.where("agent", "transcript")),
            keeps_conversation=policy.agent.keep_conversation,
            limits=settings.limits(policy),
        )

    def _guarded(self, plan: Plan) -> tuple[Guarded, ...]:
        score, reference = self.policy.score or Score(), self.policy.check.reference
        scorers = self._scorers_sources(plan.fold, score, if_here=True)
        if self.task and reference:
            keys = ("check", "reference", "visible")
            scorers += self._sources(plan.fold, _if_here(reference.visible), keys, self._base_exclusions)
        taken = {entry.guest_path for entry in plan.entries}

        def place_of(entry: Entry) -> str | None:
            path = f"/{entry.guest_path.split('/')[1]}" if self.task and self.policy.turns else entry.guest_path
            is_taken = nearest(path, taken) or any(is_within(own, path) for own in taken) or is_within(path, WORKSPACE)
            return None if score.where == "fresh" or is_taken or host_path_in_image(plan, path) else path

        return (
            *(
                Guarded(
                    host_path=one.entry.host_path, kind="scorer", rule=one.entry.rule, guest_path=place_of(one.entry)
                )
                for one in scorers
            ),
            *(Guarded(host_path=str(source), kind="policy") for source in self.policy.sources),
            *(Guarded(host_path=store, kind="runs") for store in self._stores if not is_within(self._project, store)),
        )

    def _compose(
        self,
        fold: str,
        visible: list[Source],
        made: list[Made],
        tools: Toolset,
        exclusions: Exclusions,
        answers: list[Held],
        turns: tuple[Turn, ...],
        *,
        will_run: bool = True,
    ) -> Plan:
        image = self.image(fold)
        identity = settings.identity(self.policy, self._held_items(fold)[0], image.image if image else None)
        root = compose_root(
            project=self._project,
            visible=visible,
            files=made,
            tools=tools,
            identity=identity,
            exclusions=exclusions,
            has_image=self.policy.image is not None,
            disk=self.disk,
            will_run=will_run,
        )
        view, held_ids = View(root.entries, root.nodes, self.disk), self._held_ids(fold)
        plan = Plan(
            fold=self._known(fold),
            project=self._project,
            held=held_ids,
            entries=root.entries,
            answers=tuple(locate(answers, held_ids, root.entries, view, self.disk)),
            absent=root.absent,
            generated=tuple(file.node.guest_path for file in made),
            nodes=root.nodes,
            layers=Layers(writable=self.policy.system.writable),
            identity=identity,
            env=base_environment(tools, identity, image.image if image else None),
            turns=tuple(self._with_tool_path(turn, tools, view) for turn in turns),
        )
        return image.lay_under(plan, exclusions) if image else plan

    def _known_image(self, target: Item) -> ImageFiles | None:
        """Return an item's image. The scan asks about every item, so one that only some folds have is not fetched."""
        return self._image_of(target, fetches=not settings.image_varies(self.policy))

    def _image_of(self, target: Item, *, fetches: bool) -> ImageFiles | None:
        if (wanted := self._wanted_image(target)) is None:
            return None
        return self.images.get(wanted) if fetches and self._fetches_images else self.images.known(wanted)

    def _wanted_image(self, target: Item) -> Image | None:
        if self.task and self.task.problem:  # like an image that cannot be had, it fails only its own fold
            return Image(name=self.task.name, problem=self.task.problem)
        return settings.image(self.policy, target)

    def _with_tool_path(self, turn: Turn, tools: Toolset, view: View) -> Turn:
        """Make a program such as `.venv/bin/python` absolute, since a tool is not in the workspace."""
        program = turn.command[0]
        if "/" not in program or program.startswith("/") or view.node_at(absolute(program, WORKSPACE)):
            return turn
        host_path = absolute(program, self._project)
        if nearest(host_path, tools.paths) is None:
            return turn
        return dataclasses.replace(turn, command=(host_path, *turn.command[1:]))

    def _sources(
        self, fold: str, rules: Sequence[Visible | None], keys: settings.Keys, exclusions: Exclusions
    ) -> list[Source]:
        held = self._held_items(fold)
        return [
            source
            for index, visible in enumerate(rules)
            if visible
            for source in self._visible.sources(visible, self.policy.where(*keys, index), fold, held, exclusions)
        ]

    def _subtractions(self, fold: str) -> tuple[list[Held], Exclusions]:
        held_ids = self._held_ids(fold)
        image = self.image(fold)  # before the rules, which may name files in it
        own = self._answers.of_fold(held_ids)
        common, common_exclusions = self._common
        exclusions = common_exclusions.copy()
        unpooled = self._hide_unpooled(exclusions, fold)
        for held in dict.fromkeys(own):
            data = held.records.without((*held_ids, *unpooled), held.stub, held.fields) if held.records else None
            self._exclude(exclusions, held.host_path, Exclusion(held.rule, "answer", data))
        self._hide(exclusions, self._held_items(fold), image)
        return [*own, *common], exclusions

    def _hide_unpooled(self, exclusions: Exclusions, fold: str) -> list[str]:
        """Hide the answers of the items outside the fold's pool, and return those items."""
        if (pool := pool_of(self.policy, self.items, self._held_items(fold)[0])) is None:
            return []
        kept = {*pool, *self._held_ids(fold)}
        others = [item for item in self.items if item not in kept]
        shared = {held.host_path for item in kept for held in self._answers.of_item(item)}
        exclusion = Exclusion(self.policy.where("folds", "pool"), "hide")
        for held in (held for item in others for held in self._answers.of_item(item)):
            if held.host_path not in shared:
                self._exclude(exclusions, held.host_path, exclusion)
        return others

    @functools.cached_property
    def _common(self) -> tuple[list[Held], Exclusions]:
        """The answers, and all the exclusions, that are the same in every fold."""
        answers, exclusions = self._answers.common(), self._base_exclusions.copy()
        for held in answers:
            self._exclude(exclusions, held.host_path, Exclusion(held.rule, "answer"))
        self._hide(exclusions, None)
        return answers, exclusions

    def _hide(self, exclusions: Exclusions, held: list[Item] | None, image: ImageFiles | None = None) -> None:
        """Add the `hide` rules that have placeholders or, with no items, those that have none. An image gets all."""
        for index, text in enumerate(self.policy.hide):
            exclusion = Exclusion(self.policy.where("hide", index), "hide")
            is_due = bool(scopes(text)) == bool(held)
            for pattern in expand_globs(text, held[0], held, where=exclusion.rule) if held and is_due else [text]:
                on_host = hidden_paths(pattern, self._project, self.disk) if is_due else ()
                for path in (*on_host, *(image.matches(pattern, self.disk) if image else ())):
                    self._exclude(exclusions, path, exclusion)

    def _exclude(self, exclusions: Exclusions, host_path: str, exclusion: Exclusion) -> None:
        exclusions.add(host_path, exclusion)
        for derived in self._derived_files.of(host_path):
            exclusions.add(
                derived, Exclusion(f"{exclusion.rule} (a compiled or cached form of {os.path.basename(host_path)})")
            )

    @functools.cached_property
    def _tools(self) -> Toolset:
        return self._find_tools(self.policy.tools, ("tools",))

    @functools.cached_property
    def _score_tools(self) -> Toolset:
        names = self.policy.score.tools if self.policy.score else None
        return self._tools if names is None else self._find_tools(names, ("score", "tools"))

    def _find_tools(self, names: Sequence[str], keys: settings.Keys) -> Toolset:
        named = [(name, self.policy.where(*keys, index)) for index, name in enumerate(names)]
        return find_tools(named, self._project, has_image=self.policy.image is not None)


def _connected(plan: Plan, network: Network) -> Plan:
    return dataclasses.replace(plan, allow_hosts=network.allow, deny_hosts=network.deny, published=network.publish)


def _if_here(rules: Iterable[Visible]) -> list[Visible | None]:
    """Return entries that fetch nothing, and that may match nothing."""
    return [None if is_url(visible.from_) else visible.model_copy(update={"optional": True}) for visible in rules]


def _outside(answers: Iterable[Answer], shown: set[str]) -> tuple[Answer, ...]:
    """Drop the guest paths at which a solution's own entries show the answers."""
    return tuple(
        dataclasses.replace(answer, guest_paths=tuple(path for path in answer.guest_paths if not nearest(path, shown)))
        for answer in answers
    )
