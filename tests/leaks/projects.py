"""Small projects to plant leaks in."""

import json
import random

from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from tests.support import write_tree

TOKEN = "10.1234/5501987"
NOUNS = [
    "river",
    "gauge",
    "stage",
    "flow",
    "basin",
    "rain",
    "snow",
    "melt",
    "weir",
    "pond",
    "dam",
    "reach",
    "bank",
    "silt",
    "clay",
    "sand",
]
PREAMBLE = '''"""Turn one station's export into the shared discharge table."""
import csv
from shared import open_export, convert_units, write_table


def convert(station):
    table = open_export(station, encoding="utf-8", skip_comments=True)
'''


def module(seed):
    pick = random.Random(seed)
    lines = (
        f'    table["{"_".join(pick.sample(NOUNS, 3))}"] = table["{pick.choice(NOUNS).title()}{pick.randrange(999)}"]'
        f" / {pick.uniform(1, 9):.4f} - {pick.randrange(999)}\n"
        for _ in range(30)
    )
    return PREAMBLE + "".join(lines) + "    return write_table(convert_units(table, station))\n"


ANSWER = module(1)


def project(root, tree=(), /, **policy):
    """Write three items whose modules are one another's exemplars, and return the root."""
    items = [{"id": n, "doi": f"10.1234/550{n}987"} for n in (1, 2, 3)]
    policy = {
        "version": 1,
        "folds": {"items": items, "key": "id"},
        "visible": ["docs", "gold"],
        "answers": ["gold/station_{held.id}.py"],
        "leaks": {"tokens": ["{held.doi}"]},
        "agent": {"command": ["true"]},
    } | policy
    modules = {f"gold/station_{n}.py": module(n) for n in (1, 2, 3)}
    return write_tree(root, {"sandbox.yaml": policy, "docs/guide.md": "Use cubic metres.\n", **modules, **dict(tree)})


def scan_all(root):
    planner = Planner(load_policy(root / "sandbox.yaml"))
    return scan_folds(planner, planner.fold_ids)


def scan(root, fold="1"):
    return scan_folds(Planner(load_policy(root / "sandbox.yaml")), [fold])[fold]


def paths(leaks):
    return sorted({leak.path for leak in leaks})


def leaking_for_item(root, items, fold, files):
    """Return the names of the files that leak one item's `answer` field."""
    policy = {
        "folds": {"items": "items.json"},
        "visible": ["docs"],
        "answers": [{"path": "items.json", "records": "id", "fields": ["answer"]}],
        "agent": {"command": ["true"]},
    }
    tree = {"sandbox.yaml": policy, "items.json": json.dumps(items)} | {f"docs/{name}": files[name] for name in files}
    return {path.removeprefix("docs/") for path in paths(scan(write_tree(root, tree), fold).findings)}


def leaking_for_table(root, answer, files, name="gold/answer.csv", fields=()):
    """Return the names of the files that leak."""
    entry = {"path": name, "fields": list(fields)} if fields else name
    policy = {"visible": ["docs"], "answers": [entry], "agent": {"command": ["true"]}}
    result = scan(write_tree(root, {"sandbox.yaml": policy, name: answer} | {f"docs/{at}": files[at] for at in files}))
    assert not result.not_scanned
    return {path.removeprefix("docs/") for path in paths(result.findings)}
