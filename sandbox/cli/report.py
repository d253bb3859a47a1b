"""`sandbox report`: a run as a page to read, or in a form for another program."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    run_argument,
    unused_backend_option,
    unused_policy_option,
)
from sandbox.cli.results import exit_code
from sandbox.errors import UsageError
from sandbox.evidence.codec import to_json
from sandbox.report.content import Report, read_report
from sandbox.report.junit import junit
from sandbox.report.markdown import markdown
from sandbox.report.page import html
from sandbox.report.sheets import access_tsv, fold_csv
from sandbox.report.wording import headline, printable
from sandbox.store.lookup import open_run

_FORMATS: dict[str, Callable[[Report], Iterator[str]]] = {
    "html": html,
    "md": markdown,
    "csv": fold_csv,
    "junit": junit,
    "tsv": access_tsv,
}
_SUFFIXES = {".html": "html", ".md": "md", ".csv": "csv", ".xml": "junit", ".tsv": "tsv", ".htm": "html"}
_STDOUT = Path("-")


@click.command("report")
@run_argument
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(_FORMATS)),
    help="tsv lists accesses, and the others folds.  [default: by the suffix of --out, or html]",
)
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path, dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Where to write it; - is stdout.  [default: the run's folder for html, stdout for the others]",
)
@click.option("--share", is_flag=True, help="Leave out outputs, changes, logs, conversations, host paths and keys.")
@fold_option
@condition_option
@unused_policy_option
@unused_backend_option
@json_option
def command(
    run: str | None,
    format_name: str | None,
    out: Path | None,
    share: bool,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a run's report: one HTML file, or Markdown, CSV, JUnit or TSV.

    RUN is a folder, a URL or an ID, and by default the latest. The exit code is that of `sandbox audit`.
    """
    if as_json and out == _STDOUT:
        raise UsageError("--json and --out - both need stdout", "name a file")
    format_name = format_name or _format_of(out)
    report = read_report(open_run(run), fold_ids, conditions, share=share)
    if out is None and (format_name == "html" or as_json):
        suffix = next(suffix for suffix, name in _SUFFIXES.items() if name == format_name)
        out = report.run.dir / f"report{'-shared' if share else ''}{suffix}"

    chunks = _FORMATS[format_name](report)
    if out is None or out == _STDOUT:
        sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)
        sys.stdout.flush()
    else:
        _write(out, chunks)
        if as_json:
            click.echo(to_json({"run": str(report.run.dir), "report": str(out.absolute()), "format": format_name}))
        else:
            click.echo(headline(report.results), err=True)
            click.echo(printable(str(out)))
    sys.exit(exit_code(report.results))


def _format_of(out: Path | None) -> str:
    suffix = (out.suffix.lower() if out else "") or ".html"
    if suffix not in _SUFFIXES:
        raise UsageError(f"no report format ends in {suffix}", f"use {', '.join(_SUFFIXES)}, or give --format")
    return _SUFFIXES[suffix]


def _write(path: Path, chunks: Iterator[str]) -> None:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(chunks)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", "choose another file with --out") from error
