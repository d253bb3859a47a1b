"""`sandbox named`."""

import time

import click

from sandbox.cli.options import json_option
from sandbox.evidence.codec import to_json
from sandbox.report.wording import printable, size
from sandbox.runtime.limits import disk_usage
from sandbox.runtime.scratch import remove_tree
from sandbox.store.named import all_named, hold_name, require_known, use_named


@click.group("named", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the sandboxes that `exec --name` keeps."""
    if not context.invoked_subcommand:
        context.invoke(list_named, as_json=as_json)


@command.command("list")
@json_option
@click.pass_context
def list_named(context: click.Context, as_json: bool) -> None:
    """List them, as `sandbox named` alone does."""
    rows = [(named, disk_usage([str(named.dir)])[0]) for named in all_named()]
    if as_json or (context.parent and context.parent.params["as_json"]):
        found = [{"name": one.name, "cwd": one.cwd, "size_bytes": used, **one.view} for one, used in rows]
        click.echo(to_json({"sandboxes": found}))
        return
    for named, size_bytes in rows:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(named.last_used()))
        click.echo(printable(f"{named.name:20} {size(size_bytes):>10}  {used}  {named.cwd}"))
    if not rows:
        click.echo("None yet: `sandbox exec --name NAME -- COMMAND` makes one.")


@command.command("forget")
@click.argument("name")
@click.argument("value")
def forget(name: str, value: str) -> None:
    """Drop the --read, --write, --hide or --tool with this VALUE from the flags that a sandbox keeps."""
    require_known(name)
    with use_named(name, "") as named:
        named.without(value).save()


@command.command("remove")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def remove(names: tuple[str, ...]) -> None:
    """Remove sandboxes, with their homes. Their runs stay, and can still be applied."""
    for name in names:
        require_known(name)
    for name in names:
        with hold_name(name) as folder:
            remove_tree(folder)
        click.echo(f"Removed {name}.")
