"""A real S3 server, SeaweedFS, on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import require_program

KEY, ADMIN_KEY, SECRET = "dummy-key", "dummy-admin-key", "dummy-secret"
BUCKET = "bucket"


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def client_environment(port, folder):
    """Return the variables that make s3fs use this server, and look nowhere else for anything."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "no-credentials"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def serve_s3(folder):
    """Serve one empty bucket, set the environment for it, and yield its administrator's file system."""
    import s3fs

    # An administrator's first write creates the bucket, as no ordinary user's does.
    actions = {ADMIN_KEY: ["Admin"], KEY: ["Read", "Write", "List"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": allowed}
        for key, allowed in actions.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        require_program("weed"),
        f"-logdir={folder}",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
        "-volume.minFreeSpace=0",
        "-s3",
        "-s3.ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
        "-s3.config=s3.json",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (folder / "weed.log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            for name, value in client_environment(ports["s3.port"], folder).items():
                patch.setenv(name, value)
            _await_port(server, ports["s3.port"], folder / "weed.log")
            fs = s3fs.S3FileSystem(key=ADMIN_KEY, secret=SECRET, use_listings_cache=False)
            fs.makedirs(BUCKET, exist_ok=True)  # the client may have to ask twice
            # A bucket's first write makes its volume, and other writes at that moment may fail.
            fs.pipe_file(f"{BUCKET}/first", b"first")
            fs.rm_file(f"{BUCKET}/first")
            yield fs
        finally:
            server.kill()
            for part in ("master", "volume", "filer", "s3"):  # it has no option to put these elsewhere
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
            s3fs.S3FileSystem.clear_instance_cache()


def _await_port(server, port, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise AssertionError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
