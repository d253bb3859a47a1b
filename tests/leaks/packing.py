"""Ways to pack some bytes."""

import importlib.util
import io
import marshal
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def zipped(data, method=zipfile.ZIP_DEFLATED, name="notes.txt"):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
    return file.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("notes.txt")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def database(*cells):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute('CREATE TABLE "my ""notes" (before, text, after)')
        connection.executemany("INSERT INTO \"my \"\"notes\" VALUES ('abc', ?, '123')", [(cell,) for cell in cells])
        return connection.serialize()


def compiled(source):
    return importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(compile(source, "x.py", "exec", dont_inherit=True))
