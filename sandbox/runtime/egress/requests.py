"""Takes a request to a model apart into messages, in a form that stays the same when the agent sends them again."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_KNOWN_API = re.compile(r"/(messages|chat/completions|responses(/compact)?)/?$|:(stream)?rawpredict$")
_OTHER_API = re.compile(
    r"generatecontent$|/(completions|complete|converse(-stream)?)$|/model/.*/invoke|/messages/batches$"
)
_NO_MODEL_READS_IT = re.compile(r"/(count_tokens|input_tokens|embeddings|moderations)/?$")
_LEFT_OUT = frozenset({"cache_control", "signature", "encrypted_content", "annotations", "logprobs"})
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]*")
_NAMED_BY_ID = re.compile(r"tool_use$|_call$|^item_reference$")


@dataclass(frozen=True, slots=True)
class Piece:
    """A message, and what it is known by."""

    body: Json
    digest: bytes
    ids: tuple[str, ...]
    """The IDs that the provider gave to the message or to its tool calls."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What a request gives a model to read."""

    model: str = ""
    pieces: tuple[Piece, ...] = ()
    follows: str = ""
    """`previous_response_id`."""
    unread: str = ""
    """Why the model may read more than the pieces."""


def read_request(path: str, body: bytes | None) -> ModelRequest | None:
    """Read the body of a POST, which is None if it could not be decoded. Return None if it is not for a model."""
    path = path.lower()
    if _NO_MODEL_READS_IT.search(path):
        return None
    try:
        fields = json.loads(body or b"")
        has_prompt = not fields.keys().isdisjoint(("messages", "input", "prompt", "contents", "previous_response_id"))
        if _KNOWN_API.search(path) and has_prompt:
            return _read_fields(fields, is_anthropic="/completions" not in path and "/responses" not in path)
        is_for_model = (has_prompt and "model" in fields) or bool(_OTHER_API.search(path))
        return ModelRequest(unread="it is for an API that is not known") if is_for_model else None
    except (ValueError, RecursionError, TypeError, AttributeError):
        # A form that is posted to /messages is for a mail service, and one that starts as JSON may not be.
        may_be_json = body is None or body.lstrip().startswith(b"{")
        is_for_model = may_be_json and is_model_path(path)
        return ModelRequest(unread="it cannot be read") if is_for_model else None


def is_model_path(path: str) -> bool:
    """Tell whether a path is one at which a model is asked."""
    return bool(_KNOWN_API.search(path.lower()) or _OTHER_API.search(path.lower()))


def piece_of(message: Json) -> Piece:
    """Return a message less what differs each time that it is sent, and less what is no text."""
    calls = [call for call in message.get("tool_calls") or () if isinstance(call, dict)]
    ids = (message.get("id"), message.get("call_id"), *(call.get("id") for call in calls))
    needs_id = "call_id" not in message and _NAMED_BY_ID.search(str(message.get("type")))
    body = _trimmed({name: value for name, value in message.items() if needs_id or name not in ("id", "status")})
    if isinstance(message.get("input"), dict):
        body["input"] = message["input"]  # a call's arguments stay as the model gave them
    digest = hashlib.blake2b(json.dumps(body, sort_keys=True).encode(), digest_size=16).digest()
    return Piece(body, digest, tuple(str(one) for one in ids if one))


def _read_fields(fields: Json, *, is_anthropic: bool) -> ModelRequest:
    sent = fields.get("messages") or fields.get("input") or []
    messages = [
        *([{"role": "system", "tools": fields["tools"]}] if fields.get("tools") else []),
        *({"role": "system", "content": fields[name]} for name in ("system", "instructions") if fields.get(name)),
        *([{"role": "user", "content": sent}] if isinstance(sent, str) else sent),
    ]
    parts = [part for message in messages for part in (_blocks(message) if is_anthropic else [message])]
    stored = next((name for name in ("conversation", "prompt") if fields.get(name)), None)
    return ModelRequest(
        model=str(fields.get("model") or ""),
        pieces=tuple(map(piece_of, parts)),
        follows=str(fields.get("previous_response_id") or ""),
        unread=f"it uses a {stored} that the provider stores" if stored else "",
    )


def _blocks(message: Json) -> list[Json]:
    """Treat each block as a message, since Anthropic's clients regroup blocks from one request to the next."""
    content = message.get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{"role": message.get("role"), **block} for block in blocks] if blocks else [message]


def _trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return [_trimmed(item) for item in value]
    if isinstance(value, dict):
        left_out = _LEFT_OUT | {"data"} if value.get("type") in ("base64", "redacted_thinking") else _LEFT_OUT
        return {name: _trimmed(item) for name, item in value.items() if name not in left_out and item not in (None, [])}
    return value.partition(",")[0] if isinstance(value, str) and _DATA_URL.fullmatch(value) else value
