"""The items of a policy, its targets, and what each fold holds out."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sandbox.errors import PolicyError
from sandbox.policy.ids import loose_id
from sandbox.policy.joined_rows import refuse_joined
from sandbox.policy.models import Folds, ItemGlob, Policy
from sandbox.policy.record_formats import Row, read_table
from sandbox.policy.records import as_record, id_of
from sandbox.policy.suggestions import suggest
from sandbox.policy.templates import expand
from sandbox.policy.text_files import shown
from sandbox.policy.yaml_reader import plain

Items = Mapping[str, Mapping[str, Any]]

_LITTER = frozenset({".git", ".gitkeep", ".DS_Store", "__pycache__", ".ipynb_checkpoints"})
"""What tools leave among a folder's items. A fold for one would spend tokens on nothing."""


def load_items(policy: Policy) -> dict[str, dict[str, Any]]:
    """Return each item by its ID, in order, or none if the policy has no folds. Targets and groups are checked.

    A field that only some items have is null in the others, so a missing field is always a misspelt one.
    """
    if policy.folds is None:
        return {}
    key = policy.folds.key
    items: dict[str, dict[str, Any]] = {}
    seen: dict[str, tuple[str, Row]] = {}
    for row in _rows(policy, policy.folds):
        identifier = id_of(row, key)
        first_id, first = seen.setdefault(loose_id(identifier), (identifier, row))
        if first is not row:
            same = "is used" if first_id == identifier else f"is another spelling of {first_id}, used"
            hint = f"each item needs its own {key}; folds.key can name another field"
            raise PolicyError(f"{row.where} has a duplicate ID: {identifier} {same} by {first.where}", hint)
        item = items[identifier] = plain(as_record(row, key))
        if isinstance(item.get(key), str | float):  # so that {target.KEY} is the fold's ID, not " 7" or 7.0
            item[key] = identifier
    if not items:
        raise PolicyError(f"{policy.where('folds', 'items')} gives no items, so there are no folds")
    target_ids(policy, items)
    held_groups(policy, items)
    fields = dict.fromkeys(field for item in items.values() for field in item)
    return {identifier: fields | item for identifier, item in items.items()}


def target_ids(policy: Policy, items: Items) -> list[str]:
    """Return the IDs of the folds, as the items spell them."""
    if policy.folds is None or policy.folds.targets is None:
        return list(items)
    targets = known_ids(policy, items, policy.folds.targets, "folds", "targets")
    if not targets:
        raise PolicyError(f"{policy.where('folds', 'targets')} is empty", "leave it out to make every item a target")
    return list(dict.fromkeys(targets))


def held_groups(policy: Policy, items: Items) -> dict[str, tuple[str, ...]]:
    """Return the whole group of each item that is in one. Groups that share a member are one group."""
    groups: dict[str, tuple[str, ...]] = {}
    for index, written in enumerate(policy.folds.groups if policy.folds else ()):
        members = known_ids(policy, items, written, "folds", "groups", index)
        merged = tuple(dict.fromkeys(mate for member in members for mate in groups.get(member, (member,))))
        groups.update(dict.fromkeys(merged, merged))
    return groups


def pool_of(policy: Policy, items: Items, target: Mapping[str, Any]) -> list[str] | None:
    """Return the only items whose answers a target's fold may be shown, or None if there is no pool."""
    pool = policy.folds.pool if policy.folds else None
    if not isinstance(pool, str):
        return None if pool is None else known_ids(policy, items, pool, "folds", "pool")
    listed = expand(f"{{target.{pool}}}", target, [target], where=policy.where("folds", "pool"))
    return known_ids(policy, items, listed, "folds", "pool")


def known_ids(policy: Policy, items: Items, written: Iterable[str], *keys: str | int) -> list[str]:
    """Return the IDs that the policy lists at `keys` as the items spell them, or raise PolicyError."""
    found = []
    spellings: dict[str, str] = {}
    for index, identifier in enumerate(written):
        if identifier not in items:
            spellings = spellings or {loose_id(known): known for known in items}
            if loose_id(identifier) not in spellings:
                where = policy.where(*keys, index)
                raise PolicyError(f"{where} names no item: {identifier}", suggest(identifier, items, "IDs"))
        found.append(identifier if identifier in items else spellings[loose_id(identifier)])
    return found


def _rows(policy: Policy, folds: Folds) -> list[Row]:
    if isinstance(folds.items, tuple):
        return [Row(value, policy.where("folds", "items", index)) for index, value in enumerate(folds.items)]
    if isinstance(folds.items, ItemGlob):
        return _glob_rows(policy, folds.items.glob)
    path = policy.root / os.path.expanduser(folds.items)
    if not os.path.isfile(path):
        hint = suggest(path.name, sorted(other.name for other in path.parent.glob("*")), "files there")
        if "*" in folds.items or os.path.isdir(path):
            pattern = folds.items if "*" in folds.items else os.path.join(folds.items, "*")
            hint = f'for one item per path, write items: {{glob: "{pattern}"}}'
        raise PolicyError(f"{policy.where('folds', 'items')} names no file: {shown(path)}", hint)
    table = read_table(path)
    refuse_joined(table.inner_rows, folds.key, (id_of(row, folds.key) for row in table.rows))
    return table.rows


def _glob_rows(policy: Policy, pattern: str) -> list[Row]:
    from wcmatch import glob  # slow to import, and most policies list their items

    where = policy.where("folds", "items")
    found = glob.glob(os.path.expanduser(pattern), root_dir=policy.root, flags=glob.GLOBSTAR | glob.DOTGLOB)
    named = set(pattern.split("/"))
    found = [path for path in found if (_LITTER - named).isdisjoint(path.split("/"))]
    if not found:
        raise PolicyError(f"{where} matches nothing: {pattern}", f"globs start at {policy.root}")
    rows = []
    for path in sorted(map(Path, found)):
        identifier = path.name if (policy.root / path).is_dir() else path.stem
        item = {"id": identifier, "path": str(path), "name": path.name, "stem": path.stem, "parent": path.parent.name}
        rows.append(Row(item, f"{where} ({path})"))
    return rows
