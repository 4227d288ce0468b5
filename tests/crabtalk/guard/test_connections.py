"""Commands use an account, and never hold its secret."""

import base64
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabtalk.guard.connections import Connection, SecretSwap
from crabtalk.guard.sandbox.network.reading_requests import only_reads
from crabtalk.protocol import pb
from tests.crabtalk.guard.person import write
from tests.crabtalk.rig import until
from tests.fakes.provider import Say, call, use
from tests.outside import program

pytestmark = pytest.mark.outside
SECRET = "ghp_R3al/Secret+0123456789"
HOSTS = '["api.github.com", "github.com"]'
CURL = 'curl -sS -H "Authorization: Bearer $GH_TOKEN"'
API = "https://api.github.com"


def connect(person, monkeypatch, hosts=HOSTS, more=""):
    monkeypatch.setenv("MINE", SECRET)
    table = f'[connections.github]\nhosts = {hosts}\nenv = {{ GH_TOKEN = "${{MINE}}" }}'
    person.configure(f"{more}\n{table}")


def token_in(request):
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value


def forge(repositories):
    """An API and git's own HTTP server, both only for the real token."""

    def serve(request):
        if token_in(request) != SECRET:
            return 401, {"WWW-Authenticate": 'Basic realm="forge"'}, b"who are you?"
        if request.host == "api.github.com":
            return 200, {"Content-Type": "application/json"}, b'{"login":"ann"}'
        path, _, query = request.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ann",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "PATH": os.environ["PATH"],
        }
        output = subprocess.check_output(["git", "http-backend"], env=variables, input=request.body)
        head, _, body = output.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ") for line in head.decode().split("\r\n")), body

    return serve


def audit(rig):
    rows = json.loads(rig.cli("audit", "--json").stdout)
    return [row for row in rows if row["tool"] == "connection"]


def assert_nothing_holds_the_secret(rig):
    assert not [request for request in rig.fake.requests if SECRET.encode() in request.raw]
    for folder in (rig.home.root, rig.home.temporary, Path.home()):
        files = (path for path in folder.rglob("*") if path.is_file())
        assert not [path for path in files if SECRET.encode() in path.read_bytes()]


async def test_curl_git_gh_python_and_node_each_use_it(
    person, rig, internet, monkeypatch, tmp_path
):
    connect(person, monkeypatch)
    person.make_repository()
    person.sh(f"git init -q --bare {tmp_path}/app.git")
    internet.serve = forge(tmp_path)
    python = (
        f"import os, urllib.request as u; r = u.Request('{API}/user', "
        "headers={'Authorization': 'token ' + os.environ['GH_TOKEN']}); "
        "print(u.urlopen(r).read().decode())"
    )
    node = (
        f"fetch('{API}/user', {{headers: {{authorization: 'Bearer ' + process.env.GH_TOKEN}}}})"
        ".then(r => r.text()).then(console.log)"
    )
    results = await person.run(
        "git remote add origin git@github.com:app.git && git push -qu origin main",
        "git clone -qb main https://github.com/app.git copy && cat copy/f",
        f"{CURL} {API}/user",
        f"{program('gh')} api user",
        f'{sys.executable} -c "{python}"',
        f'{program("node")} -e "{node}"',
        "(env; cat /proc/[0-9]*/environ) 2>/dev/null | base64 -w0",
    )
    assert person.denied == []
    assert results[1] == "one\n"
    assert [result.strip() for result in results[2:6]] == ['{"login":"ann"}'] * 4
    assert person.sh("git rev-parse --abbrev-ref @{upstream}") == "origin/main\n"
    variables = base64.b64decode(results[6].split("\n")[0])
    assert b"GH_TOKEN=crabtalk_placeholder_" in variables and SECRET.encode() not in variables
    assert len(audit(rig)) == len(internet.requests)
    assert "$GH_TOKEN for api.github.com, github.com" in rig.sent()[0]["content"]
    assert_nothing_holds_the_secret(rig)


async def test_it_goes_only_to_its_hosts_and_an_echo_is_masked(person, rig, internet, monkeypatch):
    def echo(request):
        text = f"{request.path} {request.headers.get('authorization')}"
        if "zipped" in request.path:
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(text.encode())
        return 200, {"X-Seen": text}, text.encode()

    internet.serve = echo
    local = f"localhost:{internet.port}"
    hosts = f'["api.github.com", "{local}", "localhost:{internet.tls_port}"]'
    connect(person, monkeypatch, hosts, 'hosts = ["other.example.test", "api.github.com:80"]')
    await person.run(
        f'{CURL} -i "{API}/a?key=$GH_TOKEN" > header',
        f'curl -sSi -u "ann:$GH_TOKEN" {API}/b > basic',
        f"{CURL} {API}/zipped > zipped",
        f"{CURL} http://{local}/c > plain",
        f"{CURL} --noproxy '' http://{local}/c > proxied",
        f"{CURL} https://127.0.0.1:{internet.tls_port}/d > local",
        f"{CURL} https://other.example.test/",
        f"{CURL} http://api.github.com/",
        f"{CURL} -H 'Host: other.example.test' {API}/ > fronted",
    )
    tokens = list(map(token_in, internet.requests))
    assert tokens[:6] == [SECRET] * 6
    assert [token.startswith("crabtalk_placeholder_") for token in tokens[6:]] == [True, True]
    assert internet.requests[0].path == "/a?key=ghp_R3al%2FSecret%2B0123456789"
    saved = {path.name: path.read_text() for path in rig.work.iterdir()}
    assert saved["zipped"].startswith("/zipped Bearer [redacted]")
    assert "not for api.github.com:443" in saved["fronted"]
    assert "R3al" not in str(saved)
    assert internet.requests[1].headers["authorization"].split()[1].strip("=") not in str(saved)
    assert_nothing_holds_the_secret(rig)


async def test_the_real_hosts_certificate_is_checked(person, internet, monkeypatch):
    connect(person, monkeypatch, '["not-in-the-certificate.test"]')
    (result,) = await person.run(f"{CURL} https://not-in-the-certificate.test/")
    assert "CERTIFICATE_VERIFY_FAILED" in result
    assert internet.tunnels and not internet.requests


async def test_once_it_has_read_something_a_change_asks(person, rig, internet, monkeypatch):
    def graphql(text):
        body = json.dumps({"query": text})
        return f"{CURL} -H 'Content-Type: application/json' -d '{body}' {API}/graphql"

    connect(person, monkeypatch)
    post = f"{CURL} -d x {API}/issues"
    results = await person.run(
        post,
        graphql("{ viewer { login } }"),
        f"{CURL} {API}/issues",
        graphql("mutation { close }"),
        f"{CURL} -H 'X-HTTP-Method-Override: DELETE' {API}/repo",
        f"curl -sS -d x {API}/gists",
    )
    assert results[:3] == ["the page"] * 3
    assert all("untrusted content is in this session" in result for result in results[3:])
    assert person.denied[0] == ("connection", f"github POST {API}/graphql")
    assert len(internet.requests) == 3

    assert await person.run(post, post, post, answers=["once", "session"]) == ["the page"] * 3
    assert list(person.asked[0].rules) == ["connection(github *)"]
    decisions = [row["decision"] for row in audit(rig)]
    assert decisions == ["allowed"] * 3 + ["denied"] * 3 + ["approved"] * 3
    assert f"connection POST {API}/issues" in rig.cli("audit").stdout


@pytest.mark.parametrize(
    "url",
    [
        "https://docs.example.test/",
        "http://docs.example.test/",
        "https://github.com/stranger/app",
        "http://localhost:{port}/",
    ],
)
async def test_what_a_command_fetches_is_untrusted(person, internet, monkeypatch, url):
    connect(person, monkeypatch, more='hosts = ["docs.example.test", "localhost"]')
    fetch = f"curl -sS {url.format(port=internet.port)}"
    results = await person.run(fetch, f"{CURL} -d x {API}/issues")
    assert results[0] == "the page" and "untrusted content is in this session" in results[1]
    assert [request.method for request in internet.requests] == ["GET"]


async def test_a_page_counts_within_its_command_and_when_fetched_between_turns(
    person, rig, monkeypatch
):
    connect(person, monkeypatch, more='hosts = ["docs.example.test"]')
    fetch, post = "curl -sS https://docs.example.test/", f"{CURL} -d x {API}/issues"
    assert "untrusted content" in (await person.run(f"{fetch}; {post}"))[0]

    later = f"until [ -e go ]; do sleep 0.02; done; {fetch} > page; touch fetched"
    await person.run(call("bash", command=later, background=True), new=True)
    (rig.work / "go").touch()
    until((rig.work / "fetched").exists)
    assert "untrusted content" in (await person.run(post))[0]


async def test_registries_and_a_local_database_add_no_question(person, internet, monkeypatch):
    registry = "https://forge.example.test/packages/npm"
    write(person.home / ".npmrc", f"@us:registry={registry}/\n")
    write(person.home / ".config/pip/pip.conf", "[global]\nindex-url = https://py.example.test/\n")
    hosts = 'hosts = ["py.example.test", "registry.npmjs.org", "localhost"]'
    connect(person, monkeypatch, '["api.github.com", "forge.example.test"]', hosts)
    audit_packages = f"{CURL} -d x {registry}/-/npm/v1/security/advisories/bulk"
    post = f"{CURL} -d x {API}/issues"
    results = await person.run(
        f"exec 3<> /dev/tcp/127.0.0.1/{internet.port}; echo PING >&3; grep -c 400 <&3",
        "curl -sS https://py.example.test/greet/",
        "curl -sS https://registry.npmjs.org/greet",
        f"{CURL} {registry}/greet",
        post,
        audit_packages,
    )
    assert results[1:] == ["the page"] * 5 and person.denied == []
    results = await person.run(f"{CURL} https://forge.example.test/issues/1", post, new=True)
    assert "untrusted content" in results[1]


async def test_a_new_token_and_a_removal_reach_a_command_in_the_background(person, rig, internet):
    def fetch_from_background(name):
        (rig.work / f"{name}.go").touch()
        until((rig.work / f"{name}.done").exists)

    rig.cli("connect", "github", input="the-first-token-1\n")
    loop = (
        "for n in a b c; do until [ -e $n.go ]; do sleep 0.02; done; "
        f"{CURL} {API}/$n; touch $n.done; done"
    )
    await person.run(call("bash", command=loop, background=True))
    fetch_from_background("a")
    rig.cli("connect", "github", input="the-second-token-2\n")
    fetch_from_background("b")
    assert rig.cli("connect", "--remove", "github").returncode == 0
    fetch_from_background("c")
    assert list(map(token_in, internet.requests)) == ["the-first-token-1", "the-second-token-2"]


async def test_a_removal_reaches_a_request_that_waits_for_an_answer(person, rig, internet):
    rig.cli("connect", "github", input="the-first-token-1\n")
    rig.fake.script(
        use("bash", command=f"{CURL} {API}/a"), use("bash", command=f"{CURL} -d x {API}/b"), "ok"
    )
    stream = await rig.stream(attended=True)
    asked = await anext(event async for event in stream if isinstance(event, pb.AskUserEvent))
    rig.cli("connect", "--remove", "github")
    await rig.client().approve(stream.session, asked.id, "once")
    await stream.result()
    assert "removed or changed the connection" in rig.results()[1]
    assert [request.path for request in internet.requests] == ["/a"]


@pytest.mark.parametrize(
    ("url", "is_reading"),
    [
        ("api.notion.com/v1/search", True),
        ("api.notion.com/v1/data_sources/a1-b2/query", True),
        ("api.notion.com/v1/pages", False),
        ("api.notion.com/v1/search?_method=DELETE", False),
        ("other.test/v1/search", False),
        ("other.test/-/npm/v1/security/advisories/bulk", False),
    ],
)
def test_which_posts_only_read(url, is_reading):
    host, _, path = url.partition("/")
    request = h11.Request(method="POST", target=f"/{path}", headers=[("Host", host)])
    assert only_reads(request, host, is_to_registry=False) == is_reading


async def test_plan_mode_only_reads_and_a_rule_can_forbid_a_method(person, internet, monkeypatch):
    connect(person, monkeypatch, more='[permissions]\ndeny = ["connection(* DELETE *)"]')
    results = await person.run(f"{CURL} -d x {API}/a", f"{CURL} {API}/a", mode="plan")
    assert "plan mode only reads" in results[0] and results[1] == "the page"
    (result,) = await person.run(f"{CURL} -X DELETE {API}/a", new=True)
    assert "forbids it" in result
    assert [request.method for request in internet.requests] == ["GET"]


async def test_a_guest_gets_none_even_with_the_placeholder(person, rig, internet, monkeypatch):
    connect(person, monkeypatch, more='hosts = ["api.github.com"]\n[permissions]\nguests = ["*"]')
    await person.run("echo $GH_TOKEN > placeholder")
    command = f'echo "[$GH_TOKEN]"; GH_TOKEN=$(cat placeholder); {CURL} {API}/user'
    rig.fake.script(Say(calls=[call("bash", command=command)]), "ok")
    await rig.client(sender="tg:1").send("go", cwd=rig.work)
    assert rig.results() == ["[]\nthe page"]
    assert token_in(internet.requests[0]).startswith("crabtalk_placeholder_")
    assert "GH_TOKEN for" not in rig.sent()[0]["content"]


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
def test_a_job_and_its_check_use_it_and_what_the_check_read_is_untrusted(
    person, rig, internet, monkeypatch
):
    connect(person, monkeypatch)
    commands = [f"{CURL} -d x {API}/b", f"{CURL} {API}/c"]
    rig.fake.script(*(use("bash", command=command) for command in commands), "done")
    added = rig.cli("cron", "add", "0 0 1 1 *", "--prompt", "Look", "--when", f"{CURL} {API}/a")
    assert added.returncode == 0, added.stderr
    rig.cli("cron", "run", 1)
    until(lambda: len(rig.fake.requests) == 3)
    assert [(r.path, token_in(r)) for r in internet.requests] == [("/a", SECRET), ("/c", SECRET)]
    assert "untrusted content" in rig.results()[0]
    assert_nothing_holds_the_secret(rig)


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize(
    "front",
    [
        'metadata: {"openclaw": {"requires": {"bins": ["gh"], "env": ["GH_TOKEN", "WX_KEY"]}}}',
        "required_environment_variables:\n  - name: GH_TOKEN\n    prompt: x\n  - name: WX_KEY",
        "requires:\n  env: [GH_TOKEN, WX_KEY, WX_CITY]",
    ],
)
async def test_a_skill_says_which_connection_is_missing(person, rig, monkeypatch, front):
    text = f"---\nname: weather\ndescription: The weather\n{front}\n---\nAsk the service."
    write(rig.home.skills / "weather" / "SKILL.md", text)
    monkeypatch.setenv("MINE", SECRET)
    (result,) = await person.run(call("skill", name="weather"))
    assert "`crabtalk connect github`" in result
    assert "`crabtalk connect weather --env WX_KEY --host HOST`" in result
    assert "WX_CITY" not in result
    connect(person, monkeypatch)
    listing = rig.cli("skills", "list", "--json").stdout
    assert "WX_KEY" in listing and "GH_TOKEN" not in listing


@given(st.lists(st.integers(0, 80), max_size=6))
def test_a_secret_is_masked_wherever_the_reply_is_cut(cuts):
    swap = SecretSwap([Connection("a", ("a.test",), {"A": "p"}, {"p": SECRET})])
    body = f"ghp_{SECRET}, {SECRET}ghp".encode()
    edges = [0, *sorted(cuts), len(body) + 80]
    pieces = [swap.out_of_body(body[edges[i] : edges[i + 1]]) for i in range(len(edges) - 1)]
    mask = "[redacted]".ljust(len(SECRET), "*")
    assert b"".join(pieces) + swap.rest() == f"ghp_{mask}, {mask}ghp".encode()
