"""The tutorial's commands and the GitHub Action's, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from sandbox.policy.loading import load_policy
from tests.support import CHECKOUT, cli


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def bash(script, cwd, **env):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "200"} | env
    return subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True)


def test_the_tutorial_leads_from_nothing_to_a_shared_report(tmp_path):
    project, said = tmp_path / "weather", ""
    for script in blocks("tutorial.md", "sh"):
        done = bash(script, project if project.exists() else tmp_path)
        assert done.returncode == ("# exits with 1" in script), (script, done.stdout, done.stderr)
        said += done.stdout + done.stderr
    for part in ("alder.csv\nbirch.csv\ncedar.csv\n", "leak docs/example.csv in fold elm", "Mean accuracy 0.500"):
        assert part in said
    assert re.search(r"4 clean.*attempted.*told - alone: \+0\.500.*only 4 independent folds", said, re.DOTALL)
    shared = (project / "weather.html").read_text()
    assert ("The mean can be trusted" in shared, "21.2" in re.sub("<svg.*?</svg>", "", shared, flags=re.DOTALL)) == (
        True,
        False,
    )


def test_the_guides_study_is_a_policy(tmp_path):
    (tmp_path / "gold").mkdir()
    (tmp_path / "gold/mapping.json").write_text(str([{"index": n} for n in range(1, 8)]).replace("'", '"'))
    (tmp_path / "sandbox.yaml").write_text(blocks("guides.md", "yaml")[0])
    assert list(load_policy(tmp_path / "sandbox.yaml").conditions) == ["with-examples", "without"]


def test_the_action_reports_and_fails_as_the_launch_does(tmp_path):
    steps = yaml.safe_load((CHECKOUT / "action.yml").read_text())["runs"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == "Evaluate")
    assert cli("init", "project", cwd=tmp_path).returncode == 0
    project, summary = tmp_path / "project", tmp_path / "summary.md"
    policy = project / "sandbox.yaml"
    policy.write_text(policy.read_text().replace("[sh, agent.sh]", "[sh, -c, 'cat examples/pears.txt; sh agent.sh']"))
    done = bash(script, project, LAUNCH="--folds 2", RUNNER_TEMP=str(tmp_path), GITHUB_STEP_SUMMARY=str(summary))
    assert (done.returncode, summary.read_text().splitlines()[0]) == (1, "## 1 of 2 folds flagged"), done.stderr
    assert sorted(file.name for file in (tmp_path / "sandbox-reports").iterdir()) == ["report.html", "results.xml"]
