"""Has others pull and build: skopeo, Docker or Buildah. They run as the user, with the user's own logins."""

import collections
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandbox.errors import UnavailableError
from sandbox.images.daemon import docker_errors, inspect, local_docker
from sandbox.images.streams import CHUNK_BYTES, digest_of

if TYPE_CHECKING:
    import docker

Progress = Callable[[str], object]
FLAGS_VARIABLE = "SANDBOX_BUILD_FLAGS"

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/")
_PULL_HINT = "check the image's name; for a private one, run `docker login` or `skopeo login`"
_LINES_QUOTED = 8


def pull(name: str, archive: Path, progress: Progress) -> str | None:
    """Write a registry's image at `archive`, and return the name that pins it."""
    repository = re.sub(r"(:[^:/@]+)?(@.*)?$", "", name, count=1)
    if shutil.which("skopeo"):
        plain = ["--src-tls-verify=false"] if _LOOPBACK.match(name) else []  # as Docker treats this machine
        source = f"{repository}@{name.partition('@')[2]}" if "@" in name else name  # it takes a tag or a digest
        # conda's skopeo comes with no policy on signatures, and would refuse everything.
        policies = ("/etc/containers/policy.json", os.path.expanduser("~/.config/containers/policy.json"))
        options = [] if any(map(os.path.exists, policies)) else ["--insecure-policy"]
        command = ["skopeo", *options, "copy", "--retry-times=2", *plain, f"docker://{source}", f"dir:{archive}"]
        _run(command, f"pull {name}", _PULL_HINT, progress)
        return f"{repository}@{digest_of((archive / 'manifest.json').read_bytes())}"
    if (api := local_docker()) is None:
        hint = "install skopeo (`apt install skopeo`; without root, `conda install skopeo`), or give an `archive`"
        raise UnavailableError(f"nothing here can pull {name}: there is neither skopeo nor a Docker daemon", hint)
    with docker_errors(f"pull {name}", _PULL_HINT):
        _follow(api.pull(name, stream=True, decode=True), f"pull {name}", progress)
    return save(api, name, archive)


def save(api: "docker.APIClient", name: str, archive: Path) -> str | None:
    """Write one of Docker's images at `archive`, and return the name that pins it, if it came from a registry."""
    with docker_errors(f"save {name}"), archive.open("wb") as file:
        found = api.inspect_image(name)
        file.writelines(api.get_image(found["Id"], CHUNK_BYTES))
    return next(iter(found.get("RepoDigests") or ()), None)


def build(dockerfile: str, context: str, args: Mapping[str, str], tag: str, archive: Path, progress: Progress) -> None:
    """Build an image, and write it at `archive`."""
    doing, hint = f"build {dockerfile}", f"try it with the builder itself; {FLAGS_VARIABLE} passes it flags"
    flags = [*shlex.split(os.environ.get(FLAGS_VARIABLE, "")), *(f"--build-arg={k}={v}" for k, v in args.items())]
    flags += ["--force-rm", "--file", dockerfile]
    if api := local_docker():
        if inspect(api, tag):
            pass
        elif shutil.which("docker"):  # only the program can use BuildKit
            _run(["docker", "build", *flags, "--tag", tag, context], doing, hint, progress)
        else:
            with docker_errors(doing):
                steps = api.build(context, tag, dockerfile=dockerfile, buildargs=dict(args), forcerm=True, decode=True)
                _follow(steps, doing, progress)
        save(api, tag, archive)
    elif shutil.which("buildah"):
        _run(["buildah", "build", "--format=docker", *flags, "--tag", f"dir:{archive}", context], doing, hint, progress)
    else:
        hint = "start Docker or install Buildah; or build it elsewhere, and give it as an `archive`"
        raise UnavailableError(f"nothing here can build {dockerfile}", hint)


def _run(command: Sequence[str], doing: str, hint: str, progress: Progress) -> None:
    last = collections.deque[str](maxlen=_LINES_QUOTED)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as child:
        try:
            for line in filter(None, map(_plain, child.stdout or ())):
                last.append(line)
                progress(line)
        except BaseException:
            child.terminate()
            raise
    if child.returncode:
        fatal = re.search(r'level=fatal msg="(.*)"', last[-1]) if last else None
        cause = " " + fatal[1].replace('\\"', '"') if fatal else "".join(f"\n  {line:.300}" for line in last)
        raise UnavailableError(f"{command[0]} could not {doing}:{cause}", hint)


def _plain(line: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", line).strip()


def _follow(steps: Iterable[Mapping[str, Any]], doing: str, progress: Progress) -> None:
    error = None
    for step in steps:  # to the end, which closes the connection
        error = step.get("error", error)
        if (line := _plain(str(step.get("stream") or step.get("status") or ""))) and "progress" not in step:
            progress(line)
    if error:
        raise UnavailableError(f"Docker could not {doing}: {error.strip()}", "try it with `docker` itself")
