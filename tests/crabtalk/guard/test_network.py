"""Hosts that ask, plain TCP, the user's own proxy, and servers that the user can open."""

import base64
import socket
import sys
import urllib.request

import psutil
import pytest

from crabtalk import DaemonError
from crabtalk.guard.hosts import Address
from crabtalk.protocol import pb
from tests.crabtalk.guard.person import write
from tests.crabtalk.rig import until
from tests.fakes.internet import free_port
from tests.fakes.provider import call, use
from tests.outside import program

pytestmark = pytest.mark.outside
PYTHON = sys.executable
FETCH = "curl -sS https://docs.example.test/"


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running_below(pid, *names):
    try:
        return any(child.name() in names for child in psutil.Process(pid).children(recursive=True))
    except psutil.NoSuchProcess:
        return True  # One has just ended, so look again.


async def test_a_new_host_asks_once_for_the_session_or_always(person, rig):
    twice = f"{FETCH} & {FETCH}; wait; {FETCH}"
    results = await person.run(twice, FETCH, FETCH, answers=["once", "session"])
    assert results == ["the page" * 3, "the page", "the page"]
    assert (person.asked[0].tool, person.asked[0].target) == ("network", "docs.example.test:443")
    assert await person.run(FETCH) == ["the page"]
    assert "commands also reach docs.example.test:443" in person.context()
    assert rig.cli("replay", person.session).returncode == 0

    assert await person.run(FETCH, answers=["always"], new=True) == ["the page"]
    assert 'allow = ["network(docs.example.test:443)"]' in rig.home.config.read_text()
    assert await person.run(FETCH, new=True) == ["the page"]
    assert "reach docs.example.test:443; other hosts are refused" in person.context()


async def test_a_refusal_gives_the_reason_and_the_way_on(person, rig, internet):
    (result,) = await person.run(f"{FETCH}; {FETCH}")
    assert person.denied == [("network", "docs.example.test:443")]
    assert "nobody is there" in result and "`network(docs.example.test:443)`" in result
    assert "no host can be reached" in person.context()

    (result,) = await person.run(f"{FETCH}; {FETCH}", answers=["deny:use the copy in docs"])
    assert "the user said no (use the copy in docs). Do as they say" in result
    assert "unsandboxed" not in result
    assert "each new host asks the user" in person.context()
    assert not internet.tunnels
    assert rig.cli("audit").stdout.count("network tcp://docs.example.test:443") == 2


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
async def test_a_small_model_learns_of_the_sandbox_at_a_turns_first_refusal(person, rig):
    rig.configure(extra='[sandbox]\nhosts = ["pypi.org"]', window=16_000)
    facts = "[Sandbox: write in this folder, $TMPDIR; reach pypi.org; other hosts are refused.]"
    results = await person.run("echo fine", FETCH, FETCH)
    assert "Sandbox:" not in person.context()
    assert [facts in result for result in results] == [False, True, False]
    (result,) = await person.run(call("write", path=str(person.home / "note"), content="x"))
    assert result.startswith("Denied:") and result.endswith(facts)


async def test_only_a_rule_that_names_a_host_opens_it_and_deny_beats_the_list(person, internet):
    person.configure(
        'hosts = ["*.example.test"]\n'
        '[permissions]\nallow = ["*", "network"]\ndeny = ["network(ads.example.test)"]'
    )
    results = await person.run(
        FETCH, "curl -sS https://ads.example.test/", "curl -sS https://github.com/"
    )
    assert results[0] == "the page"
    assert "the rule `network(ads.example.test)` forbids it" in results[1]
    assert [host for host, _ in internet.tunnels] == ["docs.example.test:443"]
    allow = ["network(github.com)"]
    assert await person.run("curl -sS https://github.com/", allow=allow) == ["the page"]


async def test_a_star_is_not_this_machine(person, internet):
    person.configure('hosts = ["*"]')
    results = await person.run(FETCH, f"curl -sS http://localhost:{internet.port}/")
    assert (results[0], person.denied) == ("the page", [("network", f"localhost:{internet.port}")])


async def test_an_answer_that_comes_after_the_command_gave_up_serves_the_next(person, rig):
    impatient = f"{FETCH} -m 1; touch gave-up"
    rig.fake.script(use("bash", command=impatient), use("bash", command=FETCH), "ok")
    stream = await rig.stream(attended=True)
    asked = await anext(event async for event in stream if isinstance(event, pb.AskUserEvent))
    until((rig.work / "gave-up").exists)
    until(lambda: not is_running_below(rig.pid(), "bash", "touch"))
    await rig.client().approve(stream.session, asked.id, "once")
    await stream.result()
    assert "Run it again" in rig.results()[0]
    assert rig.results()[1] == "the page"


async def test_a_program_that_uses_no_proxy_asks_by_name_and_speaks_plain_tcp(person, internet):
    script = "fetch('https://api.example.test/').then(r => r.text()).then(console.log)"
    raw = (
        f"import socket; s = socket.create_connection(('localhost', {internet.port})); "
        "s.sendall(b'GET / HTTP/1.0\\r\\nHost: x\\r\\n\\r\\n'); print(s.makefile().read()[-8:])"
    )
    results = await person.run(
        f'{program("node")} -e "{script}"', f'{PYTHON} -c "{raw}"', answers=["once", "once"]
    )
    assert results == ["the page\n"] * 2
    targets = [approval.target for approval in person.asked]
    assert targets == ["api.example.test:443", f"localhost:{internet.port}"]


async def test_the_users_proxies_are_used_and_their_passwords_stay_outside(
    person, internet, monkeypatch
):
    proxy = "http://{}:hunter2hunter2@127.0.0.1:" + str(internet.port)
    monkeypatch.setenv("https_proxy", proxy.format("shell"))
    write(person.home / ".npmrc", f"https-proxy={proxy.format('npm')}\n")
    person.configure('hosts = ["docs.example.test", "registry.npmjs.org"]')
    results = await person.run(
        f"{FETCH} https://registry.npmjs.org/ http://docs.example.test/plain",
        "(env; cat ~/.npmrc) | rev",
    )
    assert results[0] == "the page" * 3
    logins = [base64.b64decode(login.split()[1]) for _, login in internet.tunnels]
    assert logins == [b"shell:hunter2hunter2", b"npm:hunter2hunter2"]
    assert internet.requests[-1].path == "http://docs.example.test:80/plain"
    assert "2retnuh" not in results[1]


async def test_the_user_can_open_a_server_and_stop_it_with_ps(person, rig):
    ports = [free_port(), free_port()]
    write(rig.work / "hello", "from inside")
    serve = f"{PYTHON} -m http.server {{}} --bind {{}}"
    await person.run(
        call("bash", command=serve.format(ports[0], "127.0.0.1"), background=True),
        serve.format(ports[1], "0.0.0.0") + " >/dev/null 2>&1 &",
        *(f"until curl -s localhost:{port}/hello; do sleep 0.02; done" for port in ports),
        answers=[],
    )
    for port in ports:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/hello") as reply:
            assert reply.read() == b"from inside"

    async def ps(argument=""):
        return (await rig.client().run_command("ps", argument, session=person.session)).text

    assert (await ps()).count("http.server") == 2
    with pytest.raises(DaemonError, match="not running"):
        await ps("stop 9")
    assert await ps("stop 1") == "Stopped 1."
    until(lambda: not is_open(ports[0]))
    assert is_open(ports[1])
    await ps("stop all")
    until(lambda: not is_open(ports[1]))
    assert await ps() == "Nothing runs in the background."


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
async def test_a_port_that_the_machine_has_in_use_is_named(person, internet):
    serve = f"{PYTHON} -um http.server {internet.port} > log 2>&1 &"
    (result,) = await person.run(f"{serve} until grep -qs Serving log; do sleep 0.02; done")
    assert f"port {internet.port} is in use" in result


@pytest.mark.parametrize(
    ("url", "entry", "is_listed"),
    [
        ("https://PyPI.org./simple", "pypi.org", True),
        ("https://pypi.org", "pypi.org:80", False),
        ("https://notpypi.org", "*.pypi.org", False),
        ("//[::1]:5432", "localhost:5432", True),
        ("//127.0.0.1:5432", "localhost:*", True),
        ("//db.test:5432", "db.test:port", False),
    ],
)
def test_how_hosts_match(url, entry, is_listed):
    assert Address.of_url(url).is_listed([entry]) == is_listed


@pytest.mark.parametrize("url", ["//*.org:443", "//*:443", "//a)b:443", "//a\x1b[2J:1", "//host"])
def test_a_command_cannot_name_a_host_that_would_be_a_wider_rule(url):
    with pytest.raises(ValueError):
        Address.of_url(url)
