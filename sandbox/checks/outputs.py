"""An output folder as a value: cheap to vary, to compare and to write out for a scorer."""

import hashlib
import io
import os
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandbox.checks.formats import Format, as_text, format_of, same_answer
from sandbox.paths.files import sha256_of, walk

MAX_READ_BYTES = 4 << 20
"""A larger file is compared and copied, but only its head is parsed."""


@dataclass(frozen=True, slots=True)
class OutputFile:
    """One output: collected from a solution, or made up."""

    digest: str
    source: bytes | Path = field(compare=False)
    executable: bool = False

    @classmethod
    def of(cls, data: bytes, *, executable: bool = False) -> "OutputFile":
        """Make a file up."""
        return cls(hashlib.sha256(data).hexdigest(), data, executable)

    @classmethod
    def at(cls, host_path: Path) -> "OutputFile":
        """Stand for a regular file that will not change."""
        return cls(sha256_of(host_path), host_path, os.access(host_path, os.X_OK))

    def read(self) -> bytes | None:
        """Return the content, unless it is too large."""
        if isinstance(self.source, bytes):
            return self.source
        return self.source.read_bytes() if self.source.stat().st_size <= MAX_READ_BYTES else None

    def head(self) -> bytes:
        """Return the content, or as many whole lines of it as `read` would allow."""
        if isinstance(self.source, bytes):
            return self.source
        with self.source.open("rb") as file:
            data = file.read(MAX_READ_BYTES)
            return data[: data.rfind(b"\n") + 1 or None] if file.read(1) else data


Outputs = Mapping[str, OutputFile]
"""By path under the output folder."""


def read_outputs(folder: Path) -> Outputs:
    """Return what was collected into a folder."""
    found = walk(folder) if folder.exists() else ()
    return {name: OutputFile.at(Path(entry.path)) for name, entry in found if entry.is_file(follow_symlinks=False)}


def write_outputs(outputs: Outputs, folder: Path) -> None:
    """Make a new folder of these files."""
    folder.mkdir()
    for name, file in outputs.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(file.source, bytes):
            path.write_bytes(file.source)
        else:
            shutil.copyfile(file.source, path)
        path.chmod(0o755 if file.executable else 0o644)


def replaced(outputs: Outputs, contents: Mapping[str, bytes]) -> Outputs:
    """Return the outputs with other contents in some files. A new file is executable."""
    changed = {
        name: OutputFile.of(data, executable=outputs[name].executable if name in outputs else True)
        for name, data in contents.items()
    }
    return {**outputs, **changed}


def contents_of(outputs: Outputs) -> dict[str, bytes]:
    """Read the files that are small enough."""
    return {name: data for name, file in outputs.items() if (data := file.read()) is not None}


def formats_in(outputs: Outputs) -> set[Format]:
    """Return the formats of the files."""
    return {format_of(name, file.head()) for name, file in outputs.items()}


def differ(ours: Outputs, theirs: Outputs) -> bool:
    """Tell whether two outputs give different answers, and not just different spellings of one."""
    return ours.keys() != theirs.keys() or any(_differ(ours[name], theirs[name]) for name in ours)


def _differ(ours: OutputFile, theirs: OutputFile) -> bool:
    if ours.digest == theirs.digest:
        return False
    left, right = ours.read(), theirs.read()
    return left is None or right is None or not same_answer(left, right)


def same_but_for_dates(ours: OutputFile, theirs: OutputFile) -> bool:
    """Tell whether two archives hold the same. Writers of gzip and zip stamp the time unasked."""
    undated = _undated(ours.read() or b"")
    return undated is not None and undated == _undated(theirs.read() or b"")


def _undated(data: bytes) -> object:
    if data.startswith(b"\x1f\x8b"):
        return data[:4] + data[8:]
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None


def excerpt(data: bytes | None, length: int = 60) -> str:
    """Quote the start of a file, for evidence."""
    if data is None:
        return "a large file"
    data = as_text(data)
    return repr(data[: 4 * length].decode(errors="replace").strip()[:length]) + ("…" if len(data) > length + 1 else "")
