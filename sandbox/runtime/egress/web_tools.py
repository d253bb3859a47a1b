"""Finds what in a model request would make the provider reach the web for the agent.

Providers add tools all the time, so tools go by an allow-list: those that the agent runs itself.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview|tool_search"
    r"|(bash|text_editor|computer|computer_toolset|browser_toolset|memory|wait)_\d{8}|tool_search_tool_[a-z0-9]+(_\d{8})?"
)
_UNTYPED_TOOL_FIELDS = {"functiondeclarations", "toolspec", "cachepoint"}
_WEB_BLOCK = re.compile(r"web_search|web_fetch|mcp")
_WEB_FIELDS = {
    "mcpservers",
    "websearchoptions",
    "searchparameters",
    "enablesearch",
    "plugins",
    "datasources",
    "container",
    # These name something that the provider has stored, and that the gateway let no fold make.
    "conversation",
    "cachedcontent",
    "preset",
}
_URL_FIELDS = {"url", "imageurl", "fileurl", "fileuri", "videourl", "audiourl", "documenturl", "serverurl"}
_WEB_MODEL = re.compile(r"(^|[^a-z])(search|deep-research|sonar|compound|online)($|[^a-z])")
SEARCH_ENDPOINTS = {"search", "web_search", "web_fetch"}
_WEB_ENDPOINTS = {*SEARCH_ENDPOINTS, "mcp", "agents", "sessions", "containers", "threads"}
_STORES = {
    *("assistants", "batches", "conversations", "deployment_runs", "deployments", "dreams", "environments", "evals"),
    *("files", "fine_tuning", "memory_stores", "skills", "uploads", "user_profiles", "vaults", "vector_stores"),
    *("cachedcontents", "corpora", "filesearchstores", "presets", "tunedmodels"),
}
_AZURE_MODEL = re.compile(r"/deployments/[^/]+(?=/(chat/completions|completions|embeddings|responses)/?$)")
_LISTING = re.compile(r"/(chat/completions|responses)/?$")


def read_json(body: bytes) -> object:
    """Parse a body that every parser would read in the same way, or raise ValueError."""
    try:
        return json.loads(body.decode(), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it repeats a key")
    return fields


def web_endpoint(path: str, method: bytes = b"POST") -> str | None:
    """Describe a decoded path that is itself a hosted tool, or keeps what another fold could read, or return None."""
    if method == b"GET" and _LISTING.search(path.lower()):
        return "a listing of stored replies"
    words = re.split(r"[/;:]", _AZURE_MODEL.sub("", path.lower()))
    return next((f"the endpoint {word!a}" for word in words if word in _WEB_ENDPOINTS or word in _STORES), None)


def web_tool(request: object) -> str | None:
    """Describe the first provider-side tool in a parsed request, or return None."""
    pending = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(value)
        elif isinstance(value, dict):
            for name, field in _request_fields(value):
                is_tools = name == "tools" or (name == "definition" and isinstance(field, dict))
                if found := _in_tools(field) if is_tools else _in_field(name, field):
                    return found
                if not is_tools:
                    pending.append(field)
    return None


def _fields(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield fields under one spelling: some servers ignore case, and some take both snake and camel case."""
    return ((name.casefold().replace("_", ""), field) for name, field in value.items())


def _request_fields(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields that the provider acts on. Schemas and past tool calls hold the agent's own data."""
    data = {"schema", "inputschema", "metadata", "functions", "functioncall", "functionresponse"}
    if value.get("type") == "tool_use" and isinstance(value.get("input"), dict):
        data.add("input")
    if value.get("type") == "tool_search_call":
        data.add("arguments")
    return ((name, field) for name, field in _fields(value) if name not in data)


def _in_field(name: str, field: object) -> str | None:
    if name in _WEB_FIELDS and field not in (None, False, []):
        return f"the field {name!a}"
    if name == "prompt" and isinstance(field, dict):
        return "a stored prompt, which can carry tools"
    if name == "models" and isinstance(field, list):
        return next(filter(None, (_in_field("model", model) for model in field)), None)
    if not isinstance(field, str):
        return None
    if name == "type" and _WEB_BLOCK.match(field.lower()):
        return f"the tool {field[:60]!a}"
    if name == "model" and "@preset/" in field:
        return "a stored preset, which can carry tools"
    if name == "model" and _WEB_MODEL.search(field.lower()):
        return f"the searching model {field[:60]!a}"
    if name in _URL_FIELDS and field and not field.startswith("data:"):
        return "a URL for the provider to fetch"
    return None


def _in_tools(tools: object) -> str | None:
    pending = [tools]
    while pending:
        tool = pending.pop()
        if isinstance(tool, list):
            pending.extend(tool)
        elif isinstance(tool, dict) and _runs_in_sandbox(tool):
            pending.extend(field for name, field in _fields(tool) if name == "tools")
        elif tool is not None:
            kind = tool.get("type") or next(iter(tool), "") if isinstance(tool, dict) else tool
            return f"the tool {str(kind)[:60]!a}"
    return None


def _runs_in_sandbox(tool: dict[str, Any]) -> bool:
    names = {name for name, _ in _fields(tool)}
    kinds = [field for name, field in _fields(tool) if name == "type" and field is not None]
    if not kinds:
        return {"name", "inputschema"} <= names or names <= _UNTYPED_TOOL_FIELDS
    if kinds == ["shell"]:
        environment = tool.get("environment")
        return isinstance(environment, dict) and environment.get("type") == "local"
    return all(isinstance(kind, str) and _CLIENT_TOOL.fullmatch(kind) for kind in kinds)
