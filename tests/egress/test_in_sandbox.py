"""Real programs in real sandboxes, with no set-up of their own."""

import errno
import io
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import psutil
import pytest

from sandbox import Sandbox
from sandbox.evidence.events import read_events
from sandbox.plan.command import plan_command
from sandbox.plan.model import Secret
from sandbox.runtime.live import open_sandbox
from sandbox.trial.remains import collect_outputs
from tests.egress.servers import http_server
from tests.support import cli, require_program, write_tree

pytestmark = pytest.mark.anyio

KEY = "dummy-gateway-key-0123456789"
TOKEN = "dummy-passed-token-0123456789"
CA = "/workspace/ca.pem"
TRUST = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"], CA)

FETCHERS = {
    "curl": ["curl", "--silent", "--fail"],
    "python": ["python3", "-c", "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"],
    "node fetch": [
        "node",
        "-e",
        "fetch(process.argv[1]).then(r => r.ok ? r.text() : process.exit(1)).then(console.log)",
    ],
    "node http": ["node", "-e", "u = process.argv[1]; require(u.split(':')[0]).get(u, r => r.pipe(process.stdout))"],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A page, a git repository and a wheel, as static files."""
    root = write_tree(tmp_path_factory.mktemp("site"), {"page": "hello", "repo/README": "cloned"})
    git = [require_program("git"), "-C", root / "repo", "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for step in ("init -q", "add .", "commit -qm first", "update-server-info"):
        subprocess.run([*git, *step.split()], check=True, env={"PATH": os.environ["PATH"]})
    with zipfile.ZipFile(root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return root


def serve_files(root, handler):
    path = root / handler.seen.target.partition("?")[0].lstrip("/")
    return handler.reply(path.read_bytes()) if path.is_file() else handler.reply(status=404)


def make_plan(folder, certificate, *allow_hosts):
    write_tree(folder, {"ca.pem": certificate.read_bytes()})
    tools = [require_program("node"), require_program("curl"), require_program("git"), sys.prefix]
    return plan_command(cwd=str(folder), read=["ca.pem"], tools=tools, allow_hosts=allow_hosts, env=TRUST)


def egress_events(log):
    return [event for event in read_events(io.BytesIO(b"".join(log))) if event.kind in ("egress", "gap")]


async def test_programs_reach_allowed_hosts_and_no_others(tmp_path, site, certificate, names):
    names["data.example.test"] = ["127.0.0.2"]
    files, log = partial(serve_files, site), []
    with http_server(files) as plain, http_server(files, certificate=certificate) as secure, http_server() as other:
        named = f"data.example.test:{secure.port}"
        plan = make_plan(tmp_path, certificate, plain.address, secure.address, named)
        async with open_sandbox(plan, log.append, "auto") as live:
            for name, command in FETCHERS.items():
                for url in (plain.url, f"https://{named}"):
                    done = await live.run([*command, f"{url}/page"])
                    assert done.stdout.strip() == b"hello", (name, url, done.stderr)
                assert b"hello" not in (await live.run([*command, other.url])).stdout, name
            script = f"""cd /tmp && git clone -q https://{named}/repo/.git && cat repo/README &&
                python3 -m pip download -q --no-index https://{named}/tiny-1-py3-none-any.whl && ls *.whl"""
            done = await live.run(["sh", "-c", script])
            assert done.stdout == b"clonedtiny-1-py3-none-any.whl\n", done.stderr
    assert not other.seen
    assert {(event.host, event.port, event.error) for event in egress_events(log)} == {
        ("127.0.0.2", plain.port, 0),
        ("data.example.test", secure.port, 0),
        ("127.0.0.2", other.port, errno.EACCES),
    }


async def test_only_an_allowed_host_is_reached_with_or_without_the_proxy(backend, tmp_path, certificate):
    log = []
    with http_server(certificate=certificate) as allowed, http_server() as other:
        async with open_sandbox(make_plan(tmp_path, certificate, allowed.address), log.append, backend) as live:
            assert (await live.run(["curl", "-sf", allowed.url, other.url])).stdout == b"hello"
            assert (await live.run(["curl", "--noproxy", "*", other.url])).exit_code == 7  # could not connect
    assert not other.seen
    assert [(event.port, event.error) for event in egress_events(log)] == [
        (allowed.port, 0),
        (other.port, errno.EACCES),
    ]


async def test_the_agents_own_servers_work_beside_an_allowed_port_of_the_hosts(backend, tmp_path, certificate):
    own_server = """
        const server = require("http").createServer((_, reply) => reply.end("own")).listen(0, "127.0.0.1", async () => {
            const url = `http://127.0.0.1:${server.address().port}`;
            console.log(await (await fetch(url)).text());
            require("child_process").exec(`curl -s ${url}`, (_, text) => { console.log(text); process.exit(); });
        })"""
    log = []
    with http_server(host="127.0.0.1") as allowed, http_server(host="127.0.0.1") as other:
        async with open_sandbox(make_plan(tmp_path, certificate, allowed.address), log.append, backend) as live:
            assert (await live.run(["node", "-e", own_server])).stdout == b"own\nown\n"
            assert (await live.run(["curl", "-s", allowed.url])).stdout == b"hello"
            assert (await live.run(["curl", "-s", other.url])).exit_code == 7
    assert [(event.host, event.port) for event in egress_events(log)] == [("127.0.0.1", allowed.port)]


async def test_no_key_enters_and_no_secret_is_stored(backend, tmp_path, origin, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("TOKEN", TOKEN)
    origin.answer = lambda handler: handler.reply(
        {"echo": handler.headers["Authorization"], "usage": {"input_tokens": 3}}
    )
    secrets = (
        Secret(name="KEY", from_env="KEY", upstream=origin.url, url_env="URL"),
        Secret(name="TOKEN", from_env="TOKEN"),
    )
    plan, log = replace(plan_command(cwd=str(tmp_path)), secrets=secrets, fold=f"keys-{os.getpid()}"), []
    script = """
        curl -s -d {} -H "Authorization: Bearer $KEY" "$URL/model" | tr a-z A-Z
        echo "$TOKEN" | tr a-z A-Z
        /bin/echo "$TOKEN" | tee output/token
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr a-z A-Z"""  # upper case gets past the redactor
    async with open_sandbox(plan, log.append, backend) as live:
        shown = (await live.run(["sh", "-c", script])).stdout
        outside = what_the_host_shows(backend, plan.fold)
        outcome = await live.stop()
        await live.stop()
        collect_outputs(plan, live.root, live.tmpfs_fds, live.redactor, tmp_path / "output")
    assert origin.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert b"BEARER [REDACTED]" in shown
    assert KEY.upper().encode() not in shown
    assert f"{TOKEN.upper()}\n[redacted]\n".encode() in shown
    assert (tmp_path / "output/token").read_text() == "[redacted]\n"
    for text in (b"".join(log).decode(), outside):
        assert KEY not in text
        assert TOKEN not in text
    assert (outcome.tokens.input, outcome.tokens.requests) == (3, 1)


def what_the_host_shows(backend, fold):
    """Return the command lines and environments of our own child processes, or our container's settings."""
    if backend == "docker":
        import docker

        client = docker.from_env()
        ours = client.containers.list(filters={"label": f"sandbox.fold={fold}"}, ignore_removed=True)
        shown = [str(container.attrs) for container in ours]
        client.close()
    else:
        shown = [text for child in psutil.Process().children(recursive=True) for text in process_texts(child.pid)]
    assert shown
    return "\n".join(shown)


def process_texts(pid):
    for name in ("cmdline", "environ"):
        try:
            yield Path(f"/proc/{pid}/{name}").read_text(errors="replace")
        except OSError:
            continue  # the runner is not dumpable, so only root can read its environment


async def test_a_published_port_leads_to_the_server_inside(backend):
    serve = "import socket; s = socket.create_server(('', PORT)); open('/tmp/up', 'w'); s.accept()[0].send(b'in')"
    with http_server(host="127.0.0.1") as taken:
        async with Sandbox(publish=taken.port, backend=backend) as box:
            script = f'python3 -c "{serve}" > /dev/null 2>&1 & until [ -e /tmp/up ]; do :; done'
            await box.run(script.replace("PORT", str(taken.port)))
            async with await anyio.connect_tcp("127.0.0.1", box.ports[taken.port]) as stream:
                assert await stream.receive() == b"in"
        assert (box.result.verdict, taken.seen) == ("clean", [])
        done = cli("exec", "--publish", f"{taken.port}:80", "--", "true")
    assert (done.returncode, "cannot publish" in done.stderr) == (2, True)


DIRECT = """
import socket, sys
for target in sys.argv[1:]:
    family, host, port = target.split()
    try:
        with socket.socket(getattr(socket, family)) as client:
            address = socket.gethostbyname(host)
            client.connect((address if family == "AF_INET" else f"::ffff:{address}", int(port)))
            client.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
            print(client.makefile().read()[-5:])
    except OSError as error:
        print(type(error).__name__)
"""


async def test_a_client_that_ignores_the_proxy_gets_the_same_checks_and_the_same_record(backend, names):
    names["db.example.test"] = ["127.0.0.2"]
    with http_server() as allowed, http_server() as other:
        targets = {
            f"AF_INET db.example.test {allowed.port}": "hello",
            f"AF_INET6 db.example.test {allowed.port}": "hello",
            f"AF_INET 127.0.0.2 {allowed.port}": "hello",
            f"AF_INET db.example.test {other.port}": "ConnectionRefusedError",
            f"AF_INET 127.0.0.2 {other.port}": "ConnectionRefusedError",
            f"AF_INET other.example.test {allowed.port}": "gaierror",
        }
        async with Sandbox(allow_hosts=[f"db.example.test:{allowed.port}", allowed.address], backend=backend) as box:
            assert (await box.run(["python3", "-c", DIRECT, *targets])).stdout.decode().split() == [*targets.values()]
    assert (len(allowed.seen), other.seen, set(names["asked"])) == (3, [], {"db.example.test"})
    assert {finding.path for finding in box.result.findings} == {f"db.example.test:{other.port}", "other.example.test"}
    logged = [json.loads(line) for line in cli("log", box.run_dir, "--jsonl").stdout.splitlines()]
    results = {(one["path"], one["result"]) for one in logged if one["event"] == "resolve" and one["result"] != "asked"}
    assert results == {("db.example.test", "ok"), ("other.example.test", "ENXIO")}


async def test_the_hosts_own_authorities_are_trusted(secure_origin, certificate, tmp_path):
    script = f"""node -e 'fetch("{secure_origin.url}").then(r => r.text()).then(console.log)'
        curl -s {secure_origin.url}; grep -c PRIVATE "$SSL_CERT_FILE" """
    (tmp_path / "own.pem").write_bytes(certificate.read_bytes() + certificate.with_suffix(".key").read_bytes())
    flags = "--tool", "node", "--allow-host", secure_origin.address
    done = cli("exec", *flags, "--", "sh", "-c", script, env={"NODE_EXTRA_CA_CERTS": str(tmp_path / "own.pem")})
    assert done.stdout == "hello\nhello0\n", done.stderr
