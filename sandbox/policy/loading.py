"""The ways to a whole policy: from a file, from one made in Python, and from another under a condition."""

import os

from sandbox.errors import PolicyError
from sandbox.policy.fields import given
from sandbox.policy.layers import Layer
from sandbox.policy.loader import Loader, layer_of, validated
from sandbox.policy.models import Policy

_OF_THE_TRIAL = ("root", "tasks", "conditions", "stages", "score", "check")


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file and merge what it extends, or raise PolicyError. A Python policy is run, unconfined."""
    policy = Policy.load(path)
    for name in policy.conditions or [None]:  # a mistake in one shows now, whichever is asked for
        if (own := under_condition(policy, name) if name else policy).stages:
            stages_of(own)
    return policy


def resolve(policy: Policy) -> Policy:
    """Merge what a policy made in Python extends, and anchor it at the working folder. Doing so again changes nothing.

    It is validated afresh, since `model_copy(update=...)` validates nothing.
    """
    return Loader(Policy).resolve(policy)


def under_condition(policy: Policy, name: str | None) -> Policy:
    """Lay one of a resolved policy's conditions over it, or none. What comes back has no conditions."""
    layer = layer_of(policy)
    if name is not None:
        condition = layer.part("conditions", name)
        if fixed := next((key for key in ("root", "conditions") if key in condition.data), None):
            where = policy.where("conditions", name, fixed)
            raise PolicyError(f"{where} cannot be set by a condition", "move it to the top level")
        layer.add(condition)
    layer.data.pop("conditions", None)
    return validated(layer, Policy, policy.sources)


def stages_of(policy: Policy) -> dict[str | None, Policy]:
    """Return the policy of each stage that may run, in order. With no `stages` there is one, with no name."""
    if policy.skip:
        raise PolicyError(f"{policy.where('skip')} belongs to no stage", "move it under one of `stages`")
    if not policy.stages:
        return {None: policy}
    if policy.score and policy.score.where != "fresh":
        hint = "each stage has its own sandbox, so score their outputs"
        raise PolicyError(f"{policy.where('score', 'where')} cannot go with `stages`", hint)
    found: dict[str | None, Policy] = {}
    last = next((name for name, keys in reversed(policy.stages.items()) if keys.get("skip") is not True), None)
    for name, keys in policy.stages.items():
        fixed: list[tuple[str, ...]] = [(key,) for key in _OF_THE_TRIAL if key in keys]
        fixed += [("folds", key) for key in _keys_of(keys.get("folds")) if key != "pool"]
        if fixed:
            raise PolicyError(
                f"{policy.where('stages', name, *fixed[0])} cannot be set by a stage", "move it to the top level"
            )
        if (own := _with_stages(policy, [name], owes_all=name == last)).skip is not True:
            found[name] = own
    if not found:
        raise PolicyError(f"{policy.where('stages')} are all skipped", "leave one without `skip: true`")
    return found


def as_a_whole(policy: Policy) -> Policy:
    """Return the policy that a trial is scored and checked by: with all that its stages see and are to write."""
    names = [name for name in stages_of(policy) if name]
    return _with_stages(policy, names, only=("visible", "files", "tools", "outputs")) if names else policy


def _with_stages(
    policy: Policy, names: list[str], only: tuple[str, ...] | None = None, *, owes_all: bool = True
) -> Policy:
    """What the trial as a whole must write and do is due only at the end of its last stage."""
    layer = layer_of(policy)
    if not owes_all:
        scored = [policy.score.handed_in] if policy.score and policy.score.handed_in else []
        paths = dict.fromkeys((*(output.path for output in policy.outputs), *scored))
        layer.data["outputs"] = [{"path": path, "optional": True} for path in paths]
        layer.data["rules"] = [given(rule) for rule in policy.rules if rule.must_not]
    for stage in [layer.part("stages", name) for name in names]:
        stage.data = {key: value for key, value in stage.data.items() if only is None or key in only}
        layer.add(stage)
    del layer.data["stages"]
    return validated(layer, Policy, policy.sources)


def _keys_of(value: object) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def with_model(policy: Policy, model: str | None) -> Policy:
    """Return the policy with another model for its agent, if one is given."""
    if model is None:
        return policy
    layer = layer_of(policy)
    layer.add(Layer({"agent": {"model": model}}))
    return validated(layer, Policy, policy.sources)
