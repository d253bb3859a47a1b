"""The parts of a plan that are not files: commands, rules, environment, secrets and limits."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sandbox.errors import PolicyError, UsageError
from sandbox.plan.destinations import guest_path
from sandbox.plan.model import (
    HOME,
    OUTPUT,
    RUN,
    Entry,
    Identity,
    Image,
    Limits,
    Output,
    Plan,
    Price,
    Rule,
    Secret,
    TableScore,
    Turn,
)
from sandbox.policy import models
from sandbox.policy.compose import IMAGE_USER, IMAGE_WORKDIR
from sandbox.policy.fields import Url
from sandbox.policy.models import Policy
from sandbox.policy.templates import PLACEHOLDER, Item, expand_globs, fill, fill_command, scopes, substituted

Keys = tuple[str | int, ...]
EXPECTED = "/workspace/expected-table"

_LIMIT_FIELDS = {
    "timeout": "timeout_s",
    "cpu_time": "cpu_time_s",
    **{name: f"{name}_bytes" for name in ("memory", "tmp", "output", "disk", "logs")},
}


def turns(policy: Policy, held: Sequence[Item]) -> tuple[Turn, ...]:
    """Return the agent's commands, or none if the policy has no agent. `held` starts with the target."""
    agent = policy.agent
    if not policy.turns:
        if agent.command is None:
            return ()
        prompt = _prompt(policy, agent.prompt, held, ("agent", "prompt"))
        return (
            Turn(number=0, command=_command(policy, agent.command, prompt, held, ("agent", "command")), prompt=prompt),
        )
    result = []
    has_started = False
    for index, turn in enumerate(policy.turns):
        keys: Keys
        if turn.command:
            words, keys = turn.command, ("turns", index, "command")
        elif has_started and agent.continue_command:
            words, keys = agent.continue_command, ("agent", "continue_command")
        elif agent.command:
            words, keys, has_started = agent.command, ("agent", "command"), True
        else:
            raise PolicyError(
                f"{policy.where('turns', index)} is a prompt, but there is no agent to give it to",
                "set agent.command, or extend a preset such as claude-code",
            )
        prompt = _prompt(policy, turn.prompt, held, ("turns", index, "prompt"))
        command = _command(policy, words, prompt, held, keys)
        turn_rules = rules(policy, turn.rules, held, ("turns", index, "rules"))
        result.append(Turn(number=index + 1, command=command, prompt=prompt, rules=turn_rules))
    return tuple(result)


def _prompt(policy: Policy, text: str | None, held: Sequence[Item], keys: Keys) -> str | None:
    return None if text is None else fill(text, held[0], where=policy.where(*keys))


def _command(
    policy: Policy, words: Sequence[str], prompt: str | None, held: Sequence[Item], keys: Keys
) -> tuple[str, ...]:
    agent, where = policy.agent, policy.where(*keys)
    model_args = agent.model_args if agent.model else ()
    words = [part for word in words for part in (model_args if word == "{model_args}" else (word,))]
    values = {"prompt": prompt, "model": agent.model}
    for name, value in values.items():
        if value is None and keys[0] == "agent" and any(f"{{{name}}}" in word for word in words):
            raise PolicyError(f"{where} uses {{{name}}}, but there is no {name}", f"set agent.{name}")
    return command(words, held, where, {name: value for name, value in values.items() if value is not None})


def command(
    words: Sequence[str], held: Sequence[Item], where: str, names: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    """Fill in a command's placeholders."""
    return tuple(_passable(word, where) for word in fill_command(words, held[0], held, where=where, names=names))


def environment(policy: Policy, variables: Mapping[str, str], target: Item, keys: Keys) -> dict[str, str]:
    """Fill in the variables that the policy sets at `keys`."""
    filled = {}
    for name, text in variables.items():
        where = policy.where(*keys, name)
        filled[name] = _passable(fill(text, target, where=where), where)
    return filled


def _passable(text: str, where: str) -> str:
    """Refuse what `execve` would."""
    if "\0" in text:
        raise PolicyError(f"{where} would hold a NUL character, which no program can be given")
    if len(text.encode(errors="replace")) >= 32 * os.sysconf("SC_PAGESIZE"):
        hint = "put the text in a file with `files`, and give the program its path"
        raise PolicyError(f"{where} would hold {len(text):,} characters, more than Linux passes in one piece", hint)
    return text


def rules(policy: Policy, written: Sequence[models.Rule], held: Sequence[Item], keys: Keys) -> tuple[Rule, ...]:
    """Fill in the rules at `keys`. One whose subject has several values becomes a rule for each."""
    turn = int(keys[1]) + 1 if keys[0] == "turns" else 0
    return tuple(rule for at, one in enumerate(written) for rule in _rules(one, held, policy.where(*keys, at), turn))


def _rules(rule: models.Rule, held: Sequence[Item], where: str, turn: int) -> Iterator[Rule]:
    condition = rule.condition
    if condition.at == "turn" and not turn:
        raise PolicyError(f"{where} has `at: turn`, but belongs to no turn", "move it to the `rules` of one of `turns`")
    pattern = condition.pattern
    if pattern is not None:
        pattern = PLACEHOLDER.sub(lambda match: re.escape(fill(match[0], held[0], where=where)), pattern)
    subjects = expand_globs(condition.subject, held[0], held, where=where)
    if rule.must and not subjects:
        raise PolicyError(f"{where} could never hold, because a value in {condition.subject} is null or empty")
    for subject in subjects:
        subject = HOME + subject[1:] if subject.startswith("~/") else subject
        yield Rule(
            must=rule.must is not None,
            action=condition.action,
            subject=subject,
            pattern=pattern,
            name=rule.name,
            exit_code=condition.exit,
            at_turn=turn if condition.at == "turn" else 0,
        )


def outputs(policy: Policy, held: Sequence[Item]) -> tuple[Output, ...]:
    """Return the globs that the agent is to write. A table that is scored is among them."""
    named = tuple(
        Output(path=path, optional=output.optional)
        for index, output in enumerate(policy.outputs)
        for path in expand_globs(output.path, held[0], held, where=policy.where("outputs", index))
    )
    scored = policy.score and policy.score.handed_in
    paths = expand_globs(scored, held[0], held, where=policy.where("score", "table")) if scored else []
    return (*named, *(Output(path=path) for path in paths if all(path != one.path for one in named)))


def secrets(policy: Policy, written: Mapping[str, models.Secret], keys: Keys) -> tuple[Secret, ...]:
    """Return where each secret comes from and goes. No value is read."""
    return tuple(
        Secret(
            name=name,
            from_env=secret.from_env or name,
            optional=secret.optional,
            upstream=_upstream(secret, policy.where(*keys, name)),
            url_env=secret.url_env,
            header=secret.header,
            web_tools=secret.web_tools,
            endpoints=secret.endpoints,
        )
        for name, secret in written.items()
        if not any(os.environ.get(other, "").strip() for other in secret.unless)
    )


def _upstream(secret: models.Secret, where: str) -> str | None:
    if not secret.upstream_env or not (override := os.environ.get(secret.upstream_env)):
        return secret.upstream
    try:
        return TypeAdapter[str](Url).validate_python(override)
    except ValidationError:
        # The value is not shown, since a URL can hold a password.
        hint = f"set it to a URL such as {secret.upstream}, with no credentials in it, or unset it"
        raise UsageError(f"{where}: {secret.upstream_env} is no usable upstream", hint) from None


def limits(policy: Policy, timeout_s: float | None = None) -> Limits:
    """Return the policy's limits over the defaults, with another timeout if one is given."""
    values: dict[str, Any] = dict(policy.limits) | ({"timeout": timeout_s} if timeout_s else {})
    return Limits(**{_LIMIT_FIELDS.get(name, name): value for name, value in values.items() if value is not None})


def table(policy: Policy, written: models.Table, target: Item) -> TableScore:
    """Return what the table scorer compares."""
    output = fill(written.output, target, where=policy.where("score", "table", "output"))
    path = f"{RUN}/{output.removeprefix('run/')}" if policy.score and policy.score.run else f"{OUTPUT}/{output}"
    return TableScore(output=path, expected=EXPECTED, key=written.key, tolerance=written.tolerance)


def require_room_for_scorer(policy: Policy, plan: Plan, entries: Sequence[Entry]) -> None:
    """Refuse a scorer whose files could not appear among the agent's, or would undo its work."""
    where, score = policy.where("score", "where"), policy.score
    if score and not policy.system.writable and (score.reward or (score.where == "live" and policy.image and entries)):
        hint = "set `system: {writable: true}`" + ("" if score.reward else ", or `where: copy`")
        raise PolicyError(f"{where} is {score.where}, but the system is read-only, so the scorer has no room", hint)
    copies = {entry.guest_path for entry in plan.entries if entry.writable}
    if entry := next((entry for entry in entries if entry.guest_path in copies), None):
        hint = f"leave it out: as {where} is not fresh, the scorer has the agent's copy"
        raise PolicyError(f"{entry.rule} would replace the agent's work in {entry.guest_path}", hint)


def prices(policy: Policy) -> dict[str, Price]:
    """Return the prices that the policy gives, by model."""
    return {
        model: Price(input=own.input, output=own.output, cached=own.input if own.cached is None else own.cached)
        for model, own in policy.prices.items()
    }


def image(policy: Policy, target: Item) -> Image | None:
    """Return a fold's image, with its paths made absolute. The context defaults to the Dockerfile's folder."""
    if (written := policy.image) is None:
        return None

    def text(value: str | None, *keys: str) -> str | None:
        return value and fill(value, target, where=policy.where("image", *keys))

    def path(value: str | None, key: str, exists: Callable[[str], bool]) -> str | None:
        if (filled := text(value, key)) is None:
            return None
        real = os.path.realpath(policy.root / os.path.expanduser(filled))
        if not (exists(real) or scopes(str(value))):  # one fold's missing file fails only that fold
            raise PolicyError(f"{policy.where('image', key)} does not exist: {real}", f"paths start at {policy.root}")
        return real

    dockerfile = path(written.dockerfile, "dockerfile", os.path.isfile)
    return Image(
        name=text(written.name),
        archive=path(written.archive, "archive", os.path.exists),
        dockerfile=dockerfile,
        context=path(written.context, "context", os.path.isdir) or (dockerfile and os.path.dirname(dockerfile)),
        args={name: text(value, "args", name) or "" for name, value in written.args.items()},
    )


def image_varies(policy: Policy) -> bool:
    """Tell whether folds may differ in their images."""
    written = policy.image
    texts = (
        (written.name, written.archive, written.dockerfile, written.context, *written.args.values()) if written else ()
    )
    return any(scopes(text) for text in texts if text)


def identity(policy: Policy, target: Item, image: Image | None, user: str | None = None) -> Identity:
    """Return who a fold's agent, or another user, is and where it starts."""
    of_image = {IMAGE_USER: (image and image.user) or "root", IMAGE_WORKDIR: (image and image.workdir) or "/"}
    user, folder = (
        of_image.get(text) or fill(text, target, where=policy.where("system", key))
        for key, text in (("user", user or policy.system.user), ("workdir", policy.system.workdir))
    )
    return Identity(user=user, working_folder=guest_path(folder, policy.where("system", "workdir")))


def stated(policy: Policy, target: Item, file_texts: Sequence[str]) -> tuple[str, ...]:
    """Return the values that the policy itself tells the agent through `{target.*}`."""
    agent = policy.agent
    texts = [
        *(agent.command or ()),
        *(agent.continue_command or ()),
        *agent.model_args,
        agent.prompt,
        *(text for turn in policy.turns for text in (turn.prompt, *(turn.command or ()))),
        *policy.env.values(),
        *policy.files,
        *file_texts,
        *(text for visible in policy.visible for text in (visible.from_, visible.to)),
    ]
    where = policy.where()
    return tuple(dict.fromkeys(value for text in texts if text for value in substituted(text, target, where=where)))
