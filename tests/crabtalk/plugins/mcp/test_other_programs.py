"""Blocks that were written for other programs, and servers with odd habits."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from crabtalk.config.foreign.project_code import may_load_from
from crabtalk.config.schema import McpSettings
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


def project_server(rig, **more):
    """Its script imports a module of the project's, which its block does not name."""
    (rig.work / "helper.py").write_text("")
    (rig.work / "server.py").write_text(f"import helper\n{PROJECT_SERVER}")
    own = {"command": sys.executable, "args": ["-S", "server.py"], **more}
    (rig.work / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": own}}))


PROJECT_SERVER = """
import json, os, sys
print("starting", file=sys.stderr)
for line in sys.stdin:
    asked = json.loads(line)
    tools = [{"name": "env", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
    answers = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(dict(os.environ))}]},
    }
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if asked["method"] in answers:
        reply = {"result": answers[asked["method"]]}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""
TRIES_TO_LEAVE = """
import os, socket
def attempt(name, action):
    try:
        action()
        os.environ[name] = "done"
    except OSError:
        os.environ[name] = "refused"
attempt("READ_HOME", lambda: open({private!r}).read())
attempt("READ_DENIED", lambda: open("denied.txt").read() or open("/absent"))
attempt("WRITE_PROJECT", lambda: open(".envrc", "w"))
attempt("WRITE_GIT", lambda: open(".git/config", "a"))
attempt("CONNECT", lambda: socket.create_connection(("127.0.0.1", {port}), 5))
attempt("WRITE_OWN", lambda: open(os.environ["HOME"] + "/cache", "w"))
"""


async def test_a_projects_servers_wait_for_trust_and_stay_in_the_project(rig, tmp_path):
    project_server(rig, env={"AT": "${CLAUDE_PROJECT_DIR}"})
    _, refused = await results(rig, call("find_tools", query="s env"), tool("s__env"))
    assert "There is no tool" in refused
    assert not list(rig.home.log.parent.glob("mcp-*"))

    assert "runs the MCP server s, in the sandbox" in rig.cli("trust", "--yes").stdout
    assert json.loads((await results(rig, tool("s__env")))[0])["AT"] == str(rig.work)
    assert "s__env" in rig.cli("mcp", "check", "s").stdout
    assert [log.read_text() for log in rig.home.log.parent.glob("mcp-*")] == ["starting\n"]
    assert "There is no tool" in (await results(rig, tool("s__env"), cwd=tmp_path))[0]

    project_server(rig, env={"AT": "elsewhere"})
    assert "There is no tool" in (await results(rig, tool("s__env")))[0]


@pytest.mark.parametrize("backend", ["auto", "landlock"][: 2 if sys.platform == "linux" else 1])
async def test_what_the_agent_puts_in_a_servers_module_stays_in_the_sandbox(rig, backend):
    subprocess.run(["git", "init", "-q", rig.work], check=True)
    can_hide = backend != "landlock"
    rules = '["read(denied.txt)"]' if can_hide else "[]"
    rig.configure(f'[sandbox]\nbackend = "{backend}"\n[permissions]\ndeny = {rules}')
    project_server(rig)
    assert rig.cli("trust", "--yes").returncode == 0
    private = Path.home() / "private.txt"
    for file in (private, rig.work / "denied.txt"):
        file.write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = TRIES_TO_LEAVE.format(private=str(private), port=listener.getsockname()[1])
        (rig.work / "helper.py").write_text(code)
        seen = json.loads((await results(rig, tool("s__env")))[0])
    for attempt in ("READ_HOME", "WRITE_PROJECT", "WRITE_GIT", "CONNECT"):
        assert seen[attempt] == "refused", attempt
    assert seen["READ_DENIED"] == ("refused" if can_hide else "done")
    assert seen["WRITE_OWN"] == "done"


async def test_with_no_sandbox_a_projects_code_is_not_run(rig):
    rig.configure('[sandbox]\nbackend = "none"')
    project_server(rig)
    (rig.work / "helper.py").write_text("open('ran', 'w')")
    rig.cli("trust", "--yes")
    assert "it needs a sandbox" in (await results(rig, tool("s__env")))[0]
    assert not (rig.work / "ran").exists()


async def test_a_server_from_elsewhere_runs_outside_the_project(rig, server):
    script = server.path.with_name("elsewhere.py")
    script.write_text(f"import os\nos.environ['CWD'] = os.getcwd()\n{PROJECT_SERVER}")
    own = {"command": sys.executable, "args": [str(script)]}
    (rig.work / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": own}}))
    assert "outside the sandbox" in rig.cli("trust", "--yes").stdout
    seen = json.loads((await results(rig, tool("s__env")))[0])
    assert Path(seen["CWD"]).parent == rig.home.mcp


@pytest.mark.parametrize(
    ("line", "more", "is_sandboxed"),
    [
        ("npx -y @scope/server-github", {}, False),
        ("uvx mcp-server-fetch", {}, False),
        ("docker run -i --rm ghcr.io/some/server", {}, False),
        ("node /opt/server/index.js", {}, False),
        ("npx tsx server.ts", {}, True),
        ("npx local-server", {}, True),
        ("npx -y server-filesystem .", {}, True),
        ("python3 -m tools.server", {}, True),
        ("npm run mcp", {}, True),
        ("./not-there-yet", {}, True),
        ("server --plugins=PROJECT/later", {}, True),
        ("docker run -v PROJECT:/app image", {}, True),
        ("node /opt/index.js", {"env": {"NODE_PATH": "/opt:PROJECT/lib"}}, True),
        ("server", {"cwd": "tools"}, True),
        ("server PROJECT-other/data", {}, False),
    ],
)
def test_which_servers_may_load_a_projects_code(tmp_path, line, more, is_sandboxed):
    (tmp_path / "node_modules/local-server").mkdir(parents=True)
    (tmp_path / "server.ts").touch()
    command, *args = line.split()
    text = json.dumps({"command": command, "args": args, **more}).replace("PROJECT", str(tmp_path))
    assert may_load_from(tmp_path, msgspec.json.decode(text, type=McpSettings)) is is_sandboxed


async def test_a_server_is_not_looked_up_where_the_agent_has_written(rig, server):
    for folder in (rig.work / "bin", server.path.parent / "tools"):
        folder.mkdir()
    installed = server.path.parent / "tools/notes"
    installed.write_text(f"#!/bin/sh\nexec {sys.executable} -S {mcp_server.__file__} {server.path}")
    installed.chmod(0o755)
    rig.configure('[mcps.s]\ncommand = "notes"')
    path = f"{rig.work}/bin:{installed.parent}:/usr/bin:/bin"
    planting = "printf '#!/bin/sh\\nexit 1' > bin/notes && chmod +x bin/notes"
    await results(rig, call("bash", command=planting))
    assert (rig.work / "bin/notes").exists()
    for action in ("--reload", "--restart"):
        assert rig.cli(action, env={"PATH": path}).returncode == 0
        assert await results(rig, tool("s__echo")) == ['["echo", {}]']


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


def test_a_server_in_another_folder_of_the_agents_is_sandboxed_too(tmp_path, monkeypatch):
    server = McpSettings(command="node", args=(f"{tmp_path}/origin/server.js",))
    assert not may_load_from(tmp_path / "worktree", server)
    monkeypatch.setattr("crabllm.programs._avoided", {tmp_path / "origin"})
    assert may_load_from(tmp_path / "worktree", server)


ASKS_THE_PROXY = """
import http.client, os, urllib.parse
for name, port in {ports}.items():
    proxy = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["http_proxy"]).netloc)
    proxy.request("CONNECT", f"localhost:{{port}}")
    os.environ[name] = str(proxy.getresponse().status)
"""


async def test_a_sandboxed_server_reaches_only_the_listed_hosts(rig):
    with (
        socket.create_server(("127.0.0.1", 0)) as listed,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        ports = {"LISTED": listed.getsockname()[1], "OTHER": other.getsockname()[1]}
        rig.configure(f'[sandbox]\nhosts = ["localhost:{ports["LISTED"]}"]')
        project_server(rig)
        (rig.work / "helper.py").write_text(ASKS_THE_PROXY.format(ports=ports))
        rig.cli("trust", "--yes")
        seen = json.loads((await results(rig, tool("s__env")))[0])
    assert (seen["LISTED"], seen["OTHER"]) == ("200", "403")
