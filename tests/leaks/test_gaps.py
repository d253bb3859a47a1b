"""Whatever the scan could not cover is listed, under every name, and is never called valid or clean."""

import base64
import bz2
import gzip
import json
import os
import pickle
import zlib

import pytest

from sandbox.checks.checking import check, select_probes
from sandbox.leaks import containers, index
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy
from tests.leaks.packing import database, noise, zipped
from tests.leaks.projects import ANSWER, TOKEN, paths, project, scan
from tests.support import cli, write_tree

CLOSED = b"7z\xbc\xaf\x27\x1c" + noise(300)


def verdict(root):
    study = Study(load_policy(root / "sandbox.yaml"))
    return check(study, study.select(["1"]), select_probes(["leaks"])).verdict


def unread_answers(root, fold="1"):
    return [gap.path for gap in scan(root, fold).not_scanned if gap.is_answer]


@pytest.fixture
def unlistable(monkeypatch):
    """Make folders named `locked` refuse a listing, which no mode would do to root."""
    real = os.scandir

    def scandir(path):
        if str(path).endswith("/locked"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)


@pytest.mark.parametrize("answer", [CLOSED, gzip.compress(noise(9000))[:-4000]], ids=["closed", "cut short"])
def test_answer_that_cannot_be_unpacked_is_a_gap_in_its_own_fold_and_from_the_cache(tmp_path, answer):
    root = project(tmp_path, {"gold/station_1.py": answer}, visible=["docs"])
    assert unread_answers(root) == unread_answers(root) == ["gold/station_1.py"]
    assert not unread_answers(root, "2")
    assert verdict(root) == "unverified"


@pytest.mark.parametrize(("allowed", "expected"), [("gold", "unverified"), ("gold/*.py", "valid")])
def test_unread_answer_is_accepted_only_by_its_own_name(tmp_path, allowed, expected):
    assert verdict(project(tmp_path, {"gold/station_1.py": CLOSED}, leaks={"allow": [allowed]})) == expected


def test_answer_that_is_sampled_is_a_gap_but_one_that_repeats_itself_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_PHRASES", 20_000)
    answers = {"gold/station_1.py": noise(200_000).hex(" ", 4), "gold/station_2.py": ANSWER * 200}
    root = project(tmp_path, answers, visible=["docs"])
    assert (unread_answers(root), unread_answers(root, "2")) == (["gold/station_1.py"], [])


def test_folder_that_cannot_be_listed_is_a_gap(tmp_path, unlistable):
    write_tree(tmp_path, {"kit/locked/a": ANSWER})
    root = project(tmp_path / "p", {"key/1/locked/a": ANSWER}, answers=["key/1", "gold"], tools=["../kit"])
    result = scan(root)
    assert unread_answers(root) == ["key/1/locked"]
    assert list(result.uncovered_files) == [f"{tmp_path}/kit/locked"]


def test_what_a_bound_leaves_out_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "_MAX_LOADED_BYTES", 5000)
    files = {
        "docs/large pickle": pickle.dumps(list(range(5000))),
        "docs/closed cell": database(CLOSED),
        "docs/wrong checksum inside": b"\0" + gzip.compress(ANSWER.encode())[:-8] + bytes(8),
        "docs/long stream inside": gzip.compress(bytes(3 << 20) + bz2.compress(noise(400_000))),
    }
    assert paths(scan(project(tmp_path, files)).not_scanned) == sorted(files)


def test_damaged_file_is_not_valid(tmp_path):
    assert verdict(project(tmp_path, {"docs/cut.gz": gzip.compress(noise(9000))[:-4000]})) == "unverified"


def test_what_a_formats_reader_passes_over_is_scanned(tmp_path):
    number = 8675309123456
    files = {
        "docs/two zips": zipped(ANSWER) + zipped("harmless"),
        "docs/two pickles": pickle.dumps("harmless") + pickle.dumps(number),
        "docs/long zlib": b"\0" + zlib.compress(noise(200_000).hex().encode() + b"\n" + ANSWER.encode()),
        "docs/after a pack": b"PACK\0\0\0\2" + bytes(24) + ANSWER.encode(),
    }
    result = scan(project(tmp_path, files, leaks={"tokens": [str(number)]}))
    assert (paths(result.findings), result.not_scanned) == (sorted(files), ())


def test_copy_of_a_file_of_tiny_records_is_found(tmp_path):
    labels = "id,label\n1,a\n2,b\n3,a\n"
    answers = [{"path": "labels.csv", "records": "id"}]
    root = project(tmp_path, {"labels.csv": labels, "docs/old.gz": gzip.compress(labels.encode())}, answers=answers)
    assert paths(scan(root).findings) == ["docs/old.gz"]


def test_hard_link_in_a_tool_to_a_tiny_answer_is_found(tmp_path):
    write_tree(tmp_path, {"kit/twin": "42\n"})
    root = project(tmp_path / "p", {"gold/station_1.py": "42\n"}, tools=["../kit"])
    os.link(root / "gold/station_1.py", tmp_path / "kit/linked")
    assert scan(root).leaking_files == (f"{tmp_path}/kit/linked",)


def test_every_name_of_a_file_is_listed(tmp_path):
    write_tree(tmp_path, {"kit/leak": TOKEN, "kit/closed": CLOSED, "other/readme": ""})
    visible = ["docs", {"from": "../kit", "to": "one"}, {"from": "../kit", "to": "two"}]
    root = project(tmp_path / "p", visible=visible, tools=["../kit", "../other"])
    for name in ("leak", "closed"):
        os.link(tmp_path / "kit" / name, root / "docs" / name)
        os.link(tmp_path / "kit" / name, tmp_path / "other" / name)
    result, beside = scan(root), [f"{tmp_path}/kit", f"{tmp_path}/other"]
    assert set(result.uncovered_files) == {f"{folder}/closed" for folder in ("docs", "one", "two", *beside)}
    inside = [f"/workspace/{name}" for name in ("docs", "one", "two")]
    assert set(result.leaking_files) == {f"{folder}/leak" for folder in (*inside, *beside)}


def test_gap_reaches_the_verdict_through_a_link_or_the_prompt(tmp_path):
    scripts = {1: "cat docs/guide.md", 2: "cat docs/link", 3: f"true {base64.b64encode(CLOSED).decode()}"}
    folds = {"items": [{"id": n, "script": script} for n, script in scripts.items()], "key": "id"}
    agent = {"command": ["sh", "-c", "{target.script}"]}
    root = project(tmp_path, {"docs/closed": CLOSED}, folds=folds, agent=agent, leaks={})
    (root / "docs/link").symlink_to("closed")
    results = json.loads(cli("launch", "--json", cwd=root).stdout)["folds"]
    assert [fold["verdict"] for fold in results] == ["clean", "unverified", "unverified"]
