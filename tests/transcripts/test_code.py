"""Following the code that ran in a sandbox, where no folder's listing is known."""

from sandbox.evidence.searches import Code
from sandbox.transcripts.code import read_code


def test_a_command_shows_a_folders_unknown_names_as_a_star():
    reading = read_code(Code(language="shell", text="find /opt -type f -exec grep -l key.py {} +", cwd="/workspace"))
    assert reading.actions[-1].commands[-1] == "grep -l key.py /opt/*"
