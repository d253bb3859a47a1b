"""The top-level Dockerfile, built on the local base image that SANDBOX_TEST_BASE names."""

import json
import os
import subprocess

import pytest

from sandbox.runtime.seccomp import docker_profile
from tests.support import CHECKOUT, require, require_backend, require_program

PROFILE = CHECKOUT / "seccomp/launcher.json"
LEAST_PRIVILEGE = {
    "seccomp": f"--security-opt=seccomp={PROFILE}",
    "systempaths": "--security-opt=systempaths=unconfined",
    "apparmor": "--security-opt=apparmor=unconfined",
}
DEMO = "sandbox init --example harmonize /state/demo > /dev/null && cd /state/demo && sandbox launch --folds 18 --json"


def test_the_published_profile_is_current():
    assert json.loads(PROFILE.read_text()) == docker_profile(for_launcher=True)


@pytest.mark.timeout(600)
def test_the_image_runs_the_folds_with_the_least_privilege_and_refuses_with_less():
    require_backend("docker")
    docker, base = require_program("docker"), os.environ.get("SANDBOX_TEST_BASE")
    require(base, "SANDBOX_TEST_BASE names no Debian image (.ci/base-image makes one)")
    build = [docker, "build", "--quiet", "--network=host", f"--build-arg=BASE={base}", CHECKOUT]
    image = subprocess.run(build, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def demo(options):
        run = [docker, "run", "--rm", "--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", *options]
        return subprocess.run([*run, "--entrypoint=sh", image, "-c", DEMO], capture_output=True, text=True)

    done = demo(LEAST_PRIVILEGE.values())
    assert done.returncode == 0, done.stderr
    folds = json.loads(done.stdout)["folds"]
    assert [(fold["status"], fold["verdict"], bool(fold["score"])) for fold in folds] == [("ok", "clean", True)] * 18

    for missing, cause in (("seccomp", "create a user namespace"), ("systempaths", "cannot mount proc")):
        done = demo(option for name, option in LEAST_PRIVILEGE.items() if name != missing)
        assert (done.returncode, done.stdout) == (3, "")
        assert cause in done.stderr
        assert "--security-opt" in done.stderr
