"""Run `sandbox check` on small environments with planted defects, and on healthy ones.

usage: probe_corpus.py [NAME ...]

The same authors wrote the defects and the detector, and the labels are model-labelled. So the figures
show that each probe works on the faults that it was built for. They do not estimate how it does on others.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ruamel.yaml import YAML

from sandbox.checks.checking import check, select_probes
from sandbox.checks.model import DEFECTS, Checked
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy

CORPUS = Path(__file__).with_name("corpus")


def read(name: str) -> dict:
    return YAML(typ="safe").load(CORPUS / f"{name}.yaml")


BASES = read("bases")
ENVIRONMENTS = read("healthy") | read("defective")


def build(environment: dict, root: Path) -> Path:
    """Write an environment's project, and return its policy file."""
    base = BASES[environment["base"]]
    policy = {"version": 1, **base["policy"]}
    for key, value in environment.get("policy", {}).items():
        policy[key] = policy.get(key, {}) | value if isinstance(value, dict) else value
    for name, text in {**base["files"], **environment.get("files", {}), "sandbox.yaml": json.dumps(policy)}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / "sandbox.yaml"


def check_environment(environment: dict, root: Path, only: Iterable[str] = ()) -> Checked:
    study = Study(load_policy(build(environment, root)))
    return check(study, study.select(), select_probes(only))


def precision_and_recall(flagged: set, planted: set) -> str:
    right = len(flagged & planted)
    return "".join(f"{right / len(whole):>11.2f}" if whole else f"{'-':>11}" for whole in (flagged, planted))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these environments")
    names = parser.parse_args().names or list(ENVIRONMENTS)
    if unknown := set(names) - set(ENVIRONMENTS):
        parser.error(f"there is no environment {min(unknown)}")
    planted = {(name, defect) for name in names for defect in ENVIRONMENTS[name].get("defects", ())}
    flagged, unverified = set(), []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            checked = check_environment(ENVIRONMENTS[name], Path(scratch))
        flagged |= {(name, defect) for defect in checked.defects}
        unverified += [name] * (checked.verdict == "unverified")
        print(f"{name:28}{checked.verdict:11}{' '.join(checked.defects)}", flush=True)

    defective = {name for name, _ in planted}
    print(f"\n{len(defective)} defective and {len(names) - len(defective)} healthy environments")
    print(f"{'':18}{'by environment':>22}{'by class of defect':>22}\n{'':18}" + f"{'precision':>11}{'recall':>11}" * 2)
    everything = {(name, defect) for name in names for defect in DEFECTS}
    for detector, pairs in (("sandbox check", flagged), ("flag everything", everything), ("flag nothing", set())):
        by_environment = precision_and_recall({name for name, _ in pairs}, defective)
        print(f"{detector:18}{by_environment}{precision_and_recall(pairs, planted)}")
    for fault, pairs in (("miss", planted - flagged), ("false alarm", flagged - planted)):
        for name, defect in sorted(pairs):
            print(f"{fault}: {defect} in {name}")
    print("\n" + __doc__.split("\n\n")[-1].strip())
    return int(flagged != planted or bool(unverified))


if __name__ == "__main__":
    sys.exit(main())
