"""The cache may save time, but never change a result."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.leaks import cache, matching
from sandbox.leaks.opened import OpenedFiles
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from tests.leaks.projects import ANSWER, TOKEN, module, paths, project, scan, scan_all
from tests.support import CHECKOUT


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
def scanned(monkeypatch):
    """The contents that reached the matcher."""
    contents, real_scan = [], matching.Matcher.scan

    def counting(self, file, **options):
        contents.append(file.read())
        return real_scan(self, file, **options)

    monkeypatch.setattr(matching.Matcher, "scan", counting)
    return contents


def stores(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_each_content_is_scanned_once_for_all_folds_names_and_runs(tmp_path, scanned):
    root = project(tmp_path, {"docs/a": ANSWER[500:], "docs/b": ANSWER[500:]})
    first = scan_all(root)
    assert scan_all(root) == first
    assert paths(first["1"].findings) == ["docs/a", "docs/b"]
    assert len(scanned) == len(set(scanned))


def test_trials_use_the_index_that_the_scan_built(tmp_path, monkeypatch):
    root = project(tmp_path, {"elsewhere/copy.py": ANSWER[500:]})
    planner = Planner(load_policy(root / "sandbox.yaml"))
    scan_folds(planner, planner.fold_ids)
    monkeypatch.delattr(matching.Matcher, "__init__")
    found = {
        fold: OpenedFiles(planner, planner.plan(fold)).scan("/opt/copy.py", str(root / "elsewhere/copy.py")).findings
        for fold in ("1", "2")
    }
    assert paths(found["1"]) == ["/opt/copy.py"]
    assert not found["2"]


@pytest.mark.parametrize("settling_s", [0, cache.SETTLING_S])
def test_edit_that_keeps_size_and_mtime_is_seen(tmp_path, monkeypatch, settling_s):
    monkeypatch.setattr(cache, "SETTLING_S", settling_s)
    root = project(tmp_path, {"docs/a": "x" * len(TOKEN)})
    before = (root / "docs/a").stat()
    assert not scan(root).findings
    (root / "docs/a").write_text(TOKEN)
    os.utime(root / "docs/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert paths(scan(root).findings) == ["docs/a"]


def test_new_answer_or_token_is_looked_for_in_unchanged_files(tmp_path):
    assert not scan(project(tmp_path, {"docs/a": module(7)[500:], "docs/b": "Gunnison"})).findings
    assert paths(scan(project(tmp_path, {"gold/station_1.py": module(7)})).findings) == ["docs/a"]
    assert paths(
        scan(project(tmp_path, leaks={"tokens": ["Gunnison"], "allow": []}, folds=None, answers=[])).findings
    ) == ["docs/b"]


def test_file_that_changes_during_the_scan_is_not_called_clean(tmp_path, monkeypatch):
    root, real_scan = project(tmp_path, {"docs/a": "harmless"}), matching.Matcher.scan

    def racing(self, file, **options):
        if getattr(file, "name", None) and file.read() == b"harmless":
            (root / "docs/a").write_text("harmless, too")
        return real_scan(self, file, **options)

    monkeypatch.setattr(matching.Matcher, "scan", racing)
    assert paths(scan(root).not_scanned) == ["docs/a"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:32] + b"\x80"])
def test_damaged_cache_is_ignored(tmp_path, cache_folder, damage):
    root = project(tmp_path, {"docs/a": TOKEN})
    first = scan(root)
    assert first.findings
    for path in stores(cache_folder):
        path.write_bytes(damage(path.read_bytes()))
    assert scan(root) == first


def test_unusable_cache_folder_is_no_error(tmp_path, cache_folder):
    (cache_folder / "sandbox").write_text("in the way")
    assert paths(scan(project(tmp_path, {"docs/a": TOKEN})).findings) == ["docs/a"]


def test_concurrent_scans_agree(tmp_path):
    root = project(tmp_path, {"docs/a": ANSWER[500:]})
    with ThreadPoolExecutor(4) as pool:
        assert {tuple(paths(result.findings)) for result in pool.map(scan, [root] * 8)} == {("docs/a",)}


def test_cache_is_private_and_holds_no_answer_or_token(tmp_path, cache_folder):
    scan(project(tmp_path, {"docs/a": ANSWER + TOKEN}))
    stored = b"".join(path.read_bytes() for path in stores(cache_folder))
    assert b"line" in stored
    assert not any(text.encode() in stored for text in (TOKEN, "convert_units", "open_export"))
    assert {path.stat().st_mode & 0o077 for path in stores(cache_folder)} == {0}


def test_repeat_does_without_numpy(tmp_path):
    root = project(tmp_path, {"docs/a": TOKEN})
    scan(root)
    code = "import sys, pathlib; from tests.leaks.projects import scan; "
    code += f"print(len(scan(pathlib.Path({str(root)!r})).findings), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=CHECKOUT) == "1 False\n"
