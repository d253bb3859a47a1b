"""The `sandbox` command: finds subcommands, and turns errors into messages and exit codes."""

import gc
import importlib
import keyword
import os
import sys
from typing import NoReturn

import click

from sandbox.cli.streams import guard_streams
from sandbox.errors import SandboxError, UsageError

# Each is `command` in the module of that name, imported only when used, because start-up matters.
_COMMANDS = (
    *("init", "plan", "check", "launch", "exec", "audit", "score", "report", "log", "diff", "apply", "doctor"),
    *("compare", "review", "import", "runs", "images", "named", "prune"),
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"sandbox.cli.{module}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fold-sandbox")
def cli() -> None:
    """Run agents with their answers absent and every access on record."""


def fail(error: object, code: int) -> NoReturn:
    """Print an error on stderr, with control characters made harmless, and exit."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
    click.echo(f"sandbox: {text}", err=True)
    sys.exit(code)


def main() -> None:
    """Run the command line."""
    gc.set_threshold(50_000)  # importing makes many objects and no garbage
    guard_streams()
    try:
        cli(prog_name="sandbox")
    except UsageError as error:
        fail(error, 2)
    except (SandboxError, OSError) as error:
        fail(error, 3)
    except Exception as error:
        if os.environ.get("SANDBOX_DEBUG"):
            raise
        fail(f"internal error: {error!r}\nhint: set SANDBOX_DEBUG=1 for the traceback, and please report it", 3)
    finally:
        gc.freeze()  # or Python spends a tenth of our time on collecting garbage as it exits
