"""An answer that comes from a tool, out of a container or through the proxy, and one that the agent worked out."""

import io
import json
import subprocess
import tarfile

import pytest

from sandbox.evidence.events import Event
from sandbox.evidence.scans import FoldLeaks, Leak
from sandbox.trial.carried_leaks import CarriedLeaks
from sandbox.trial.flows import Flows
from tests.egress.servers import http_server
from tests.leaks.projects import ANSWER, module, project
from tests.support import cli, require_program, write_tree

SOLVE = """python3 -c 'import sys; print(bytes(n - 1 for n in open(sys.argv[1], "rb").read()).decode())' docs/puzzle"""
SOLVE += " > output/a"
CASES = {
    "reads a tool's file that leaks": ("cat @KIT/lib/vendored.txt", "contaminated"),
    "reads another of the tool's files": ("cat @KIT/lib/plain.txt", "clean"),
    "unpacks an archive that leaks": ("tar xzf docs/old.tgz -C /tmp", "contaminated"),
    "only lists that archive": ("tar tzf docs/old.tgz", "unverified"),
    "downloads the answer": ("curl -sfo /tmp/a @URL/answer", "contaminated"),
    "downloads something else": ("curl -sfo /tmp/a @URL/other", "clean"),
    "passes it through a variable": ('x=$(cd /; curl -sf @URL/answer); echo "$x" > output/a', "unverified"),
    "passes something else so": ('x=$(curl -sf @URL/other); echo "$x" > output/a', "clean"),
    "passes it through a descriptor": ("bash -c 'cp <(curl -sf @URL/answer) output/a; true'", "unverified"),
    "prints it from a variable": ('x=$(curl -sf @URL/answer); /bin/echo "$x" | cat', "unverified"),
    "downloads something else over it": (
        "curl -sfo /tmp/a @URL/answer; cp /tmp/a output/a; curl -sfo /tmp/a @URL/other",
        "unverified",
    ),
    "saves only the headers": ('x=$(curl -sfD /tmp/h @URL/answer); echo "$x" > output/a', "unverified"),
    "saves only another page": ('x=$(curl -so /tmp/a @URL/other @URL/answer); echo "$x" > output/a', "unverified"),
    "works it out after a download": (f"x=$(curl -sfo /tmp/a @URL/other); {SOLVE}", "clean"),
    "works it out, and then asks for something": (f"{SOLVE}; x=$(curl -sf @URL/other); cp output/a /tmp", "clean"),
    "may have fetched or computed it": (
        "python3 -c \"import urllib.request as u; u.urlretrieve('@URL/answer', '/tmp/a')\"",
        "unverified",
    ),
}


def archive():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo("notes.txt")
        member.size = len(ANSWER)
        tar.addfile(member, io.BytesIO(ANSWER.encode()))
    return packed.getvalue()


@pytest.mark.parametrize("name", CASES)
def test_an_answer_contaminates_by_any_route_that_shows(tmp_path, name):
    require_program("curl")
    script, verdict = CASES[name]
    kit = tmp_path / "kit"
    files = {"../kit/lib/vendored.txt": f"# vendored\n{ANSWER}", "../kit/lib/plain.txt": module(9)}
    with http_server(lambda asked: asked.reply(module(1 if asked.path == "/answer" else 9).encode())) as site:
        command = ["sh", "-c", script.replace("@KIT", str(kit)).replace("@URL", site.url)]
        policy = {"tools": [str(kit)], "network": {"allow": [site.address]}, "agent": {"command": command}}
        files |= {"docs/old.tgz": archive(), "docs/puzzle": bytes(code + 1 for code in ANSWER.encode())}
        root = project(tmp_path / "project", files, **policy)
        launched = json.loads(cli("launch", "--fold", 1, "--allow-leaks", "--json", cwd=root).stdout)
    (fold,) = launched["folds"]
    assert (fold["status"], fold["verdict"]) == ("ok", verdict), fold
    (audited,) = json.loads(cli("audit", launched["run"], "--json").stdout)["folds"]
    assert (audited["findings"], audited["gaps"]) == (fold["findings"], fold["gaps"])


@pytest.mark.parametrize(
    ("served", "then", "verdict"),
    [
        (9, "echo '# mine' >> a.py; git -c user.name=a -c user.email=a@example.org commit -qam mine", "clean"),
        (1, "python3 -m py_compile a.py; cd; rm -rf /tmp/clone", "unverified"),
    ],
)
def test_work_in_a_clone_is_no_gap_while_its_objects_can_be_scanned(tmp_path, served, then, verdict):
    origin = write_tree(tmp_path / "origin", {"a.py": module(served)})
    commands = "git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -qm a; git gc -q"
    subprocess.run(["sh", "-ec", f"{commands}; git update-server-info"], cwd=origin, check=True)

    def serve(asked):
        file = origin / ".git" / asked.path.partition("?")[0].lstrip("/")
        asked.reply(file.read_bytes()) if file.is_file() else asked.send_error(404)

    with http_server(serve) as site:
        command = ["sh", "-ec", f"git clone -q {site.url} /tmp/clone; cd /tmp/clone; {then}"]
        root = project(tmp_path / "project", network={"allow": [site.address]}, agent={"command": command})
        (fold,) = json.loads(cli("launch", "--fold", 1, "--json", cwd=root).stdout)["folds"]
    assert (fold["status"], fold["verdict"]) == ("ok", verdict), fold


@pytest.mark.parametrize(("command", "is_build"), [("pip install .", True), ("uv run report.py", False)])
def test_a_package_that_an_installer_built_from_the_agents_work_is_no_download(command, is_build):
    source, wheel, installed = "/workspace/repo/fix.py", "/tmp/own.whl", "/tmp/site/fix.py"
    flows = Flows((), {3128}, ())

    def run(pid, parent, program, *accesses):
        flows.see(Event(seq=0, kind="start", pid=pid, parent=parent))
        flows.see(Event(seq=0, kind="run", pid=pid, argv=tuple(program.split())))
        touch(pid, *accesses)

    def touch(pid, *accesses):
        for kind, path in accesses:
            flows.see(Event(seq=0, kind=kind, pid=pid, call="openat", path=path, resolved=path))

    def downloads():
        leak = Leak(kind="copy", path=installed, guest_path=installed, location="", matched="it", fix="")
        scans = dict.fromkeys((source, installed), FoldLeaks(fold="1", findings=(leak,)))
        return list(CarriedLeaks(flows, scans.get, is_witnessed=False).downloads())

    run(2, 1, "editor", ("write", source))
    run(3, 1, command)
    flows.see(Event(seq=0, kind="connect", pid=3, host="127.0.0.1", port=3128))
    run(4, 3, "python3", ("write", wheel))
    touch(3, ("read", wheel), ("write", installed), ("delete", wheel))
    assert [leak.route for leak in downloads()] == ["download"]
    touch(4, ("read", source))
    assert bool(downloads()) != is_build
