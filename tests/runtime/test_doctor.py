import json
import os
import subprocess

import pytest

from sandbox.runtime.backends import base
from tests.support import cli, cli_command, require_backend, write_tree


def test_doctor_traces_a_command_on_each_back_end():
    names = [require_backend(name) for name in ("native", "nsjail", "docker")]
    report = json.loads(cli("doctor", "--json").stdout)
    assert report["chosen"] == "native"
    assert [(each["backend"], each["problem"]) for each in report["backends"]] == [(name, None) for name in names]


def without_user_namespaces(command, **options):
    """Run a command with no privilege, in a user namespace of the test's own that may have no children."""
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all "$@"'
    unshare = ["unshare", "--user", "--map-user=1000", "--map-group=1000", "--keep-caps"]
    return subprocess.run([*unshare, "sh", "-c", script, "sh", *command], capture_output=True, text=True, **options)


@pytest.mark.parametrize("mapping", [["--map-root-user"], ["--map-user=1000", "--map-group=1000", "--keep-caps"]])
@pytest.mark.parametrize("system", [[], ["--user", "root", "--writable"]])
def test_in_a_namespace_of_one_id_a_user_can_launch_and_root_is_refused(tmp_path, mapping, system):
    script = "id -u; grep CapEff /proc/self/status; echo made > made; cat made"
    command = cli_command("exec", "--quiet", "--backend", "native", "--write", ".", *system, "--", "sh", "-c", script)
    (project := tmp_path / "project").mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(["unshare", *mapping, *command], cwd=project, env=env, capture_output=True, text=True)
    if os.getuid() == 0:
        assert (done.returncode, done.stdout) == (125, "")
        assert "the agent would be the machine's root" in done.stderr
        return
    uid, _, capabilities, made = done.stdout.split()
    assert (uid != "0", int(capabilities, 16) == 0, made) == (not system, not system, "made")
    assert not (tmp_path / "sandbox-0").exists()


def test_with_nothing_available_auto_says_why_and_runs_nothing(tmp_path):
    proof = tmp_path / "ran"
    write_tree(tmp_path, {"project/sandbox.yaml": {"version": 1, "agent": {"command": ["touch", str(proof)]}}})
    env = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/none", "TMPDIR": str(tmp_path)}
    for command in ("launch", "doctor"):
        done = without_user_namespaces(cli_command(command), cwd=tmp_path / "project", env=env)
        assert done.returncode == 3
        assert "create a user namespace" in done.stdout + done.stderr
        assert "there is no Docker daemon" in done.stdout + done.stderr
        assert "Traceback" not in done.stderr
    assert not proof.exists()


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"kernel/apparmor_restrict_unprivileged_userns": "1"}, "kernel.apparmor_restrict_unprivileged_userns=0"),
        ({"kernel/unprivileged_userns_clone": "0"}, "kernel.unprivileged_userns_clone=1"),
        ({"user/max_user_namespaces": "0"}, "user.max_user_namespaces=15000"),
    ],
)
def test_the_fix_names_the_setting_at_fault(monkeypatch, settings, fix):
    monkeypatch.setattr(base, "_sysctl", settings.get)
    assert fix in base.namespace_hint()
    assert "--backend docker" in base.namespace_hint()
