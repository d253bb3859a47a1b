"""Which of a fold's answer files a text may quote, in one pass however many there are."""

from collections import defaultdict
from collections.abc import Iterable

from sandbox.invigilator.project import Project
from sandbox.invigilator.tool_results import DISTINCTIVE_CHARS, MAX_ANSWER_BYTES, lines_of

_MAX_FILES = 20_000
_MAX_BYTES = 256 << 20
_MAX_LINES = 500_000
_FEW_LINES = 200
"""Up to this many, a search for each is quicker than one pass in Python."""


class AnswerFiles:
    """The answers, with each folder opened into its files, indexed by how their lines end."""

    def __init__(self, project: Project, host_paths: Iterable[str]) -> None:
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self.is_whole = True
        paths, left_bytes, left_lines = [*host_paths], _MAX_BYTES, _MAX_LINES
        for count, path in enumerate(paths):  # which grows as it goes
            if count >= _MAX_FILES or min(left_bytes, left_lines) < 0:
                self.is_whole = False
                break
            if (kind := project.kind(path)) == "folder":
                paths += (f"{path}/{name}" for name in project.names(path))
            elif kind and project.files:
                data = project.files.read(project.real(path), MAX_ANSWER_BYTES) or b""
                endings = {line[-DISTINCTIVE_CHARS:] for line in lines_of(data) if len(line) >= DISTINCTIVE_CHARS}
                for ending in endings:
                    self._by_ending[ending].append(path)
                left_bytes, left_lines = left_bytes - len(data), left_lines - len(endings)

    def quoted_in(self, *texts: str) -> list[str]:
        """Return the host path of each file that has a line which may be in one of these."""
        if len(self._by_ending) <= _FEW_LINES:
            found = {ending for ending in self._by_ending for text in texts if ending in text}
        else:
            pieces = (text[at : at + DISTINCTIVE_CHARS] for text in texts for at in range(len(text)))
            found = self._by_ending.keys() & pieces
        return sorted({path for ending in found for path in self._by_ending[ending]})
