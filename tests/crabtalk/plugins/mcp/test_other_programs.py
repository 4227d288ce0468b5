"""Blocks that were written for other programs, and servers with odd habits."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from crabtalk.plugins.mcp.coercion import coerced
from tests.crabtalk.plugins.mcp.test_servers import Server, results, tool
from tests.crabtalk.rig import until
from tests.fakes import mcp_server
from tests.fakes.provider import call


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path, "s")


def block(server, **more):
    arguments = ["-S", mcp_server.__file__, str(server.path)]
    return {"type": "stdio", "command": sys.executable, "args": arguments, **more}


@pytest.mark.parametrize(
    ("schema", "given", "sent"),
    [
        ({"type": "integer"}, "5", 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": "boolean"}, "false", False),
        ({"type": "array", "items": {"type": "string"}}, '["a"]', ["a"]),
        ({"type": "array", "items": {"type": "number"}}, "1.5", [1.5]),
        ({"type": "string"}, 7, "7"),
        ({"type": "string"}, '["a"]', '["a"]'),
        ({"type": ["string", "integer"]}, "007", "007"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", 5),
        ({"anyOf": [{"type": "integer"}, {}]}, "5", "5"),
        ({"$ref": "#/$defs/Box"}, '{"n": "1", "other": "2"}', {"n": 1, "other": "2"}),
        ({"$ref": "#/$defs/Box"}, {"n": None}, {}),
        ({"$ref": "#/properties/x"}, "5", "5"),
        ({}, None, None),
    ],
)
def test_arguments_are_corrected_by_the_schema(schema, given, sent):
    box = {"type": "object", "properties": {"n": {"type": "integer"}}}
    whole = {"type": "object", "properties": {"x": schema}, "$defs": {"Box": box}}
    assert json.dumps(coerced({"x": given}, whole)) == json.dumps({"x": sent})


async def test_one_odd_tool_or_answer_costs_nothing_else(rig, server):
    typed = {"properties": {"n": {"type": "integer"}, "any": True}, "required": None}
    tools = [
        {"name": "echo", "inputSchema": typed, "outputSchema": {"type": "array"}},
        {"name": "union", "inputSchema": {"anyOf": [typed]}, "annotations": "none"},
        {"name": "bare", "description": None},
        {"description": "No name."},
        "junk",
    ]
    server.path.write_text(json.dumps(tools))
    rig.configure(server.table("timeout = 20") + '[permissions]\nallow = ["s__*"]')
    mixed = [{"type": "text", "text": "kept"}, {"type": "chart", "bars": 3}, {"type": "text"}]
    answers = [{"content": mixed}, {"content": "plain"}, {"toolResult": 4}, ["a list"]]
    assert await results(
        rig,
        *(tool(f"s__{name}", n="5") for name in ("echo", "union", "bare")),
        *(tool("s__bare", result=answer) for answer in answers),
        tool("s__bare", raw='{"content": [{"type": "text", "text": "cut \\ud83d"}]}'),
    ) == [
        '["echo", {"n": 5}]',
        '["union", {"n": 5}]',
        '["bare", {"n": "5"}]',
        'kept\n{"type": "chart", "bars": 3}\n{"type": "text"}',
        "plain",
        '{"toolResult": 4}',
        "a list",
        "cut ?",
    ]


async def test_a_codex_table_works_as_it_is_pasted(rig, server):
    (Path.home() / "server.py").write_text(Path(mcp_server.__file__).read_text())
    rig.configure(
        f"""[mcp_servers.s]
command = "{sys.executable}"
args = ["~/server.py", "{server.path.name}"]
cwd = "{server.path.parent}"
env = {{ PORT = 8080, LEVEL = "${{NOT_SET:-low}}", DATA = "~/data" }}
startup_timeout_sec = 20
disabled_tools = ["crash"]
[mcp_servers.off]
command = "nothing"
enabled = false
"""
    )
    shown, refused = await results(rig, tool("s__env"), tool("s__crash"))
    environ = json.loads(shown)[1]
    assert [environ[k] for k in ("PORT", "LEVEL", "DATA")] == ["8080", "low", f"{Path.home()}/data"]
    assert "There is no tool" in refused
    assert [s.state for s in await rig.client().mcps()] == ["running", "disabled"]
    assert rig.cli("mcp", "remove", "off").returncode == 0
    assert [s.name for s in await rig.client().mcps()] == ["s"]


async def test_import_takes_a_file_or_a_pasted_block(rig, server, tmp_path):
    servers = {
        "My Notes": block(server, env={"NOTES_TOKEN": "tok-0123456789"}, alwaysAllow=[], x=1),
        "far": {"type": "http", "url": "https://example.com/mcp", "timeout": 30_000},
        "bad": {"args": []},
    }
    file = tmp_path / "claude.json"
    local = {"mcpServers": {"near": block(server)}}
    document = {"mcpServers": servers, "projects": {str(rig.work): local, "/other": local}}
    file.write_text(json.dumps(document), encoding="utf-8-sig")
    done = rig.cli("mcp", "import", file)
    assert "Added My_Notes, far, near." in done.stdout
    assert "servers for /other too" in done.stderr
    assert "'bad' is left out" in done.stderr
    assert "tok-0123456789" not in rig.home.config.read_text()
    assert await results(rig, tool("My_Notes__echo")) == ['["echo", {}]']

    codex = '[mcp_servers.t]\nurl = "https://example.com/t"\nbearer_token_env_var = "T_TOKEN"\n'
    assert rig.cli("mcp", "import", "-", input=codex).returncode == 0
    assert "Bearer ${T_TOKEN}" in rig.home.manifest.read_text()
    again = rig.cli("mcp", "import", "-", input='"far": {"command": "other"},')
    assert "far already" in again.stderr
    assert rig.cli("mcp", "import", "-", input="{oops").returncode == 2


async def test_a_projects_servers_wait_for_trust_and_stay_in_the_project(rig, server, tmp_path):
    script = rig.work / "server.py"
    script.write_text(Path(mcp_server.__file__).read_text())
    own = block(server, args=["server.py", str(server.path)], env={"AT": "${CLAUDE_PROJECT_DIR}"})
    (rig.work / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": own}}))
    _, refused = await results(rig, call("find_tools", query="s echo"), tool("s__echo"))
    assert "There is no tool" in refused
    assert not server.logged("started")

    assert "runs the MCP server s, outside the sandbox" in rig.cli("trust", "--yes").stdout
    assert json.loads((await results(rig, tool("s__env")))[0])[1]["AT"] == str(rig.work)
    assert "s__echo" in rig.cli("mcp", "check", "s").stdout
    assert "There is no tool" in (await results(rig, tool("s__echo"), cwd=tmp_path))[0]

    script.write_text(f"{script.read_text()}# changed\n")
    assert "There is no tool" in (await results(rig, tool("s__echo")))[0]


SSE_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("old")
@server.tool()
def double(n: int) -> str:
    return str(n * 2)
server.run("sse", host="127.0.0.1", port=int(sys.argv[1]))
"""


async def test_a_server_with_the_older_sse_transport(rig):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-c", SSE_SERVER, str(port)], env={}) as process:
        try:
            until(listens)
            rig.configure(f'[mcps.old]\ntype = "sse"\nurl = "http://127.0.0.1:{port}/sse"')
            assert await results(rig, tool("old__double", n="21")) == ["42"]
        finally:
            process.kill()
