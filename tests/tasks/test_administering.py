"""What tasks do as root, with Debian's own programs and packages from a loopback server."""

import subprocess
import zipfile
from functools import partial
from hashlib import sha256

import pytest

from sandbox import Sandbox
from tests.egress.servers import http_server
from tests.egress.test_in_sandbox import serve_files
from tests.support import require_program, write_tree
from tests.tasks.making import base_image

CONTROL = "Package: site\nVersion: 1\nArchitecture: all\nMaintainer: tests <tests@example.test>\nDescription: a site\n"
SET_UP = "#!/bin/sh -e\nuseradd --system site\nchown -R site:site /var/www/site\nsu site -s /bin/true\n"
NGINX = "user site; events {} http { server { listen 80; root /var/www/site; } }"


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    top = tmp_path_factory.mktemp("mirror")
    files = {
        "DEBIAN/control": CONTROL,
        "DEBIAN/postinst": SET_UP,
        "var/www/site/index.html": "served",
        "etc/site.conf": NGINX,
    }
    (write_tree(top / "site", files) / "DEBIAN/postinst").chmod(0o755)
    subprocess.run([require_program("dpkg-deb"), "--root-owner-group", "--build", top / "site"], check=True)
    data = (top / "site.deb").read_bytes()
    (top / "Packages").write_text(
        f"{CONTROL}Filename: site.deb\nSize: {len(data)}\nSHA256: {sha256(data).hexdigest()}\n"
    )
    with zipfile.ZipFile(top / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    with http_server(partial(serve_files, top)) as server:
        yield server


def test_apt_pip_useradd_and_nginx_work(mirror):
    script = f"""set -e; rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] {mirror.url} ./' > /etc/apt/sources.list
        (apt-get update && apt-get install -y --allow-unauthenticated site) >&2
        python3 -m pip install --quiet --no-index --break-system-packages {mirror.url}/tiny-1-py3-none-any.whl
        python3 -m tiny; nginx -c /etc/site.conf
        python3 -c 'import urllib.request as u; print(u.urlopen("http://localhost").read())'"""
    with Sandbox(image=f"{base_image()}-server", user="root", writable=True, allow_hosts=mirror.address) as box:
        done = box.run(script)
    assert done.stdout == b"installed\nb'served'\n", done.stderr.decode()
    assert (box.result.findings, box.result.verdict) == ((), "clean")
