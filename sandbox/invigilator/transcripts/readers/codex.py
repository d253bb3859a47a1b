"""Codex: rollout files, and the events of `codex exec --json`."""

import re
from collections.abc import Iterator

from sandbox.invigilator.transcripts.readers.records import (
    Call,
    Json,
    Record,
    Result,
    arguments_of,
    folder_of,
    mapping,
    mappings,
    text_of,
    time_of,
)

_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_CWD = re.compile(r"<cwd>([^<]*)</cwd>")


def read_codex(record: Json) -> Iterator[Record]:
    """Yield what one record holds. A record of another format holds nothing."""
    kind = record.get("type")
    if kind in ("session_meta", "turn_context"):
        yield from folder_of(mapping(record.get("payload")).get("cwd"))
    elif kind in ("item.started", "item.completed"):
        yield from _exec_item(mapping(record.get("item")), done=kind == "item.completed")
    else:
        # Early rollouts have their items bare.
        yield from _response_item(mapping(record.get("payload")) if kind == "response_item" else record, record)


def _response_item(item: Json, record: Json) -> Iterator[Record]:
    kind, call_id = str(item.get("type")), str(item.get("call_id") or item.get("id") or record.get("timestamp"))
    if kind.endswith("_call"):
        arguments = arguments_of(item.get("arguments") or item.get("input") or item.get("action"))
        yield Call(call_id, str(item.get("name") or kind.removesuffix("_call")), arguments, time_of(record))
        if kind in ("web_search_call", "image_generation_call"):  # these run at the provider, and have no output item
            yield Result(call_id, "")
    elif kind.endswith("_output"):
        yield _result(call_id, item.get("output"))
    elif kind == "message" and item.get("role") == "user":
        text = text_of(item.get("content"))
        if text.startswith("<environment_context>") and (cwd := _CWD.search(text)):
            yield from folder_of(cwd[1])


def _result(call_id: str, output: object) -> Result:
    """Take the exit code from the wrapping, which is JSON in some versions and a header in others."""
    fields = arguments_of(output)
    if "metadata" in fields or "success" in fields:
        failed = bool(mapping(fields.get("metadata")).get("exit_code")) or fields.get("success") is False
        return Result(call_id, text_of(fields.get("output") or fields.get("content")), failed)
    text = text_of(output)
    header, _, body = text.partition("Output:\n")
    code = _EXIT.search(header, 0, 512)
    return Result(call_id, body, int(code[1]) != 0) if code else Result(call_id, text)


def _exec_item(item: Json, *, done: bool) -> Iterator[Record]:
    kind, item_id = item.get("type") or item.get("item_type"), str(item.get("id"))
    if kind == "command_execution":
        yield Call(item_id, "shell", {"command": item.get("command")})
    elif kind == "file_change":
        yield Call(item_id, "write", {"paths": [change.get("path") for change in mappings(item.get("changes"))]})
    elif kind == "mcp_tool_call":
        yield Call(item_id, str(item.get("tool")), arguments_of(item.get("arguments")))
    else:
        return
    if done:
        text = text_of(item.get("aggregated_output") or mapping(item.get("result")).get("content"))
        yield Result(item_id, text, bool(item.get("exit_code")) or item.get("status") in ("failed", "declined"))
