import pytest

from sandbox.runtime.egress.web_tools import web_tool

URL = "https://data.example.test/answer"
SUSPICIOUS_DATA = {"url": URL, "type": "web_search", "tools": ["hammer"], "plugins": ["a"]}


def message(block):
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        {"tools": [{"type": "function", "name": "f"}, {"type": "web_search_preview"}]},
        {"tools": [{"type": "mcp", "server_url": URL}]},
        {"tools": [{"type": "code_execution_20250825"}]},
        {"tools": [{"type": "not_invented_yet"}]},
        {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "x_search"}]}]},
        {"tools": [{"type": "function", "Type": "web_search"}]},
        {"tools": [{"googleSearch": {}}]},
        {"tools": "all"},
        {"Tools": [{"type": "x_search"}]},
        {"requests": [{"params": {"tools": [{"type": "web_search_20250305"}]}}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "code_interpreter"}]}]},
        {"mcp_servers": [{"name": "a"}]},
        {"web_search_options": {}},
        {"prompt": {"id": "pmpt_1"}},
        {"model": "gpt-4o-search-preview"},
        {"model": "vendor/model:online"},
        {"model": "@preset/mine"},
        {"conversation": "conv_1"},
        message({"type": "document", "source": {"type": "url", "url": URL}}),
        message({"type": "image_url", "image_url": {"url": URL}}),
        message({"type": "input_file", "file_url": URL}),
    ],
    ids=str,
)
def test_what_would_reach_the_web_is_found(request_):
    assert web_tool(request_)


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [{"name": "web_search", "input_schema": SUSPICIOUS_DATA}]},
        {"tools": [{"type": "function", "function": {"name": "fetch", "parameters": SUSPICIOUS_DATA}}]},
        {"tools": [{"type": "bash_20250124"}, {"type": "text_editor_20250728"}, {"type": "local_shell"}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "custom", "name": "apply_patch"}]}]},
        {"tools": [{"type": "shell", "environment": {"type": "local"}}]},
        {"tools": [{"functionDeclarations": [{"name": "f"}]}]},
        {"tools": None, "mcp_servers": [], "model": "my-research-model", "prompt": "web_search"},
        {"text": {"format": {"type": "json_schema", "schema": SUSPICIOUS_DATA}}},
        message({"type": "text", "text": f"search {URL}"}),
        message({"type": "tool_use", "name": "f", "input": SUSPICIOUS_DATA}),
        message({"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
    ],
    ids=str,
)
def test_the_agents_own_tools_and_data_pass(request_):
    assert web_tool(request_) is None
