import asyncio
import stat
import tomllib
from datetime import date, timedelta

import aiohttp
import httpx
import pytest
from playwright.async_api import expect

from tests.browser import browsing, go, press, submit
from tests.crabllm.providers.local.hub import Hub, gguf
from tests.crabtalk.daemon.dashboard import ANY_PORT, link, signed_in, write_session
from tests.crabtalk.rig import until
from tests.fakes.provider import Fail, FakeProvider, Gate, Raw, Say, use

APP_KEY = '[[gateway.keys]]\nname = "app"\nkey = "sk-app"\n'
MARKUP = "<img src=x onerror=alert(1)>"
SECRET = "sk-second-0123456789abcdefghij"


async def ask(url, model, key=""):
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}]}
    async with (
        aiohttp.ClientSession(url.partition("/dash")[0]) as http,
        http.post("/v1/chat/completions", json=body, headers={"x-api-key": key}) as reply,
    ):
        return reply.status


@pytest.mark.outside
async def test_a_provider_a_live_request_a_key_and_a_route(rig, fake):
    rig.configure(ANY_PORT + "# My own note.")
    url = link(rig)
    with FakeProvider() as second:
        second.routes["/models"] = Raw.json({"data": [{"id": "m"}, {"id": MARKUP}]})
        async with browsing() as page:
            await page.goto(url)
            await go(page, "Overview")
            await expect(page.get_by_text("No requests yet")).to_be_visible()
            assert "code" not in page.url
            await expect(page.get_by_role("link", name="Features")).to_have_count(0)

            await go(page, "Providers")
            await press(page, "Another service")
            await submit(
                page, "Add", closes=False, name="second", api_key=SECRET, base_url="ftp://x"
            )
            await expect(page.get_by_role("dialog")).to_contain_text("must start with http")
            await submit(page, "Add", base_url=second.url)
            card = page.get_by_role("region", name="second")
            await expect(card).to_contain_text(MARKUP)
            second.script(Fail(401, "wrong key"), "Hello")
            await press(card, "Test")
            await expect(card).to_contain_text("Failing")
            await press(card, "Test")
            await expect(card).to_contain_text("Healthy")
            await press(card, "Edit")
            await submit(page, "Save", weight="3")
            await go(page, "Requests")
            await expect(page.get_by_role("row")).to_have_count(3)

            second.script(Fail(500), "Hello")
            assert await ask(url, MARKUP) == 200
            newest = page.get_by_role("row").nth(1)
            await expect(newest).to_contain_text(MARKUP)
            await expect(newest.locator("[data-label=Retries]")).to_have_text("1")
            await expect(newest).to_contain_text("100 → 10")
            assert second.requests[-1].headers["authorization"] == f"Bearer {SECRET}"

            await go(page, "Keys")
            await press(page, "Create a key")
            await submit(page, "Create", name="editor", models="m", budget="2")
            key = await page.get_by_role("dialog").locator("pre").inner_text()
            await press(page, "Done")
            assert (await ask(url, "m"), await ask(url, MARKUP, key)) == (401, 401)

            await go(page, "Routing")
            row = page.locator("tr[data-key=m]")
            await expect(row).to_contain_text("second · 75%")
            await press(row, "Change")
            await submit(page, "Save", provider="fake")
            await expect(row).to_contain_text("fake only")
            fake.script(*[Say("Hello", cached_tokens=45)] * 8)
            assert [await ask(url, "m", key) for _ in range(8)] == [200] * 8
            assert len(fake.requests) == 8

            await go(page, "Overview")
            await expect(page.get_by_text("$0.0160 of $2.00")).to_be_visible()
            await expect(page.locator(".figure")).to_have_text(["$0.0180", "10", "1,100", "36%"])
            await press(page, "By key")
            await expect(page.locator(".legend")).to_contain_text("editor $0.0160")
            await go(page, "Connect")
            await page.get_by_label("Model", exact=True).select_option(MARKUP)
            await press(page, "aider")
            await expect(page.locator("pre").last).to_contain_text(f"--model 'openai/{MARKUP}'")
            assert await page.locator("main img").count() == 0

    written = rig.home.config.read_text()
    assert ("# My own note." in written, SECRET in written) == (True, False)
    assert tomllib.loads(rig.home.keys.read_text()) == {"provider": {"second": {"api_key": SECRET}}}
    assert stat.S_IMODE(rig.home.keys.stat().st_mode) == 0o600


@pytest.mark.outside
async def test_a_model_is_found_pulled_with_progress_and_removed(rig):
    rig.configure(ANY_PORT)
    with Hub() as hub:
        hub.add("owner/tiny-gguf", "tiny-Q4_K_M.gguf", gguf(weights=bytes(4_000_000)))
        hub.stall_at = 2_000_000
        url = link(rig, env={"HF_ENDPOINT": hub.url})
        async with browsing(viewport={"width": 390, "height": 800}) as page:
            await page.goto(url)
            await go(page, "Local models")
            await page.get_by_role("searchbox").fill("tiny")
            await page.keyboard.press("Enter")
            await press(page, "Pull")
            await expect(page.get_by_text("2.0 MB of 4.0 MB")).to_be_visible()
            hub.go_on.set()
            await expect(page.get_by_role("button", name="Remove")).to_be_visible()
            assert await page.evaluate("document.documentElement.scrollWidth") == 390
            await go(page, "Routing")
            await expect(page.get_by_text("owner/tiny-gguf:Q4_K_M")).to_be_visible()
            await go(page, "Local models")
            await press(page, "Remove")
            await submit(page, "Remove")
            await expect(page.get_by_text("No models yet")).to_be_visible()
    assert not list(rig.home.root.rglob("*.gguf"))


@pytest.mark.outside
async def test_a_session_is_followed_an_approval_answered_and_a_job_run(rig, fake):
    rig.configure(ANY_PORT + '[permissions]\nask = ["write"]')
    url, child, end = link(rig), Gate(), Gate()
    fake.script(
        use("delegate", tasks=[{"agent": "explore", "message": "look around"}]),
        Say("Found it", gate=child),
        use("write", path="note.txt", content=f"{MARKUP}\u202e"),
        Say(f"Written {MARKUP}", gate=end),
    )
    turn = await rig.stream(f"write {MARKUP}", attended=True)
    async with browsing() as page:
        await page.goto(url)
        await go(page, "Sessions")
        await page.locator(f"tr[data-key='{turn.session}'] a").click()
        await expect(page.locator(".subagent")).to_contain_text("in progress")
        child.opened.set()
        await expect(page.locator(".subagent")).to_contain_text("Finished")
        await expect(page.get_by_role("link", name="Approvals")).to_contain_text("1")
        await go(page, "Approvals")
        await expect(page.locator("pre").last).to_contain_text(f"+{MARKUP}\\u202e")
        assert not (rig.work / "note.txt").exists()
        await expect(allow := page.get_by_role("button", name="Allow once")).to_be_enabled()
        await allow.press("Enter")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        await page.go_back()
        await expect(page.locator(".call").last).to_contain_text("Done")
        await expect(page.locator(".markdown").last).to_contain_text("Writ")
        end.opened.set()
        await expect(page.get_by_text(f"Written {MARKUP}")).to_be_visible()
        assert await page.locator("main img").count() == 0
        assert (await turn.result()).stop == "done"
        assert (rig.work / "note.txt").read_text().startswith(MARKUP)

        await rig.client().cron.add("0 0 1 1 *", prompt="Say hello", cwd=rig.work)
        fake.script("Hello")
        await go(page, "Jobs")
        await press(page, "Run now")
        await expect(page.locator("[data-label='Last run']")).to_contain_text("done")
        await press(page, "Delete")
        await submit(page, "Delete")
        await expect(page.get_by_text("Finished jobs")).to_be_visible()

        await asyncio.to_thread(rig.cli, "--stop")
        await expect(page.get_by_role("alert").last).to_contain_text("does not answer")


async def test_providers_from_the_environment_stay_when_one_is_added(rig, fake):
    rig.home.config.write_text(ANY_PORT + 'admin_token = "the-admin-token"')
    url = link(rig, env={"OPENAI_API_KEY": SECRET, "OPENAI_BASE_URL": fake.url})
    async with aiohttp.ClientSession(url.partition("/dash")[0]) as http:
        refused = await http.post("/dash/api/sign-in", json={"secret": "the-admin-token"})
        assert refused.status == 401
        headers = await signed_in(http, url)
        new = {"name": "second", "base_url": fake.url, "models": ["n"]}
        assert (await http.post("/dash/api/providers/create", json=new, headers=headers)).ok
        assert (await http.post("/dash/api/agent/stop", headers=headers)).status == 404
    providers = tomllib.loads(rig.home.config.read_text())["provider"]
    assert providers["openai"]["api_key"] == "${OPENAI_API_KEY}"
    assert {model.provider for model in await rig.client().models()} == {"openai", "second"}


def test_dash_turns_the_port_on_unless_it_is_taken_and_opens_a_browser(rig, tmp_path):
    from crabllm.server import bind

    with bind("127.0.0.1:5635"):
        done = rig.cli("dash")
    assert (done.returncode, "cannot listen" in done.stderr) == (2, True)
    assert "dashboard" not in rig.home.config.read_text()
    opened = tmp_path / "opened"
    done = rig.cli("dash", env={"BROWSER": f"sh -c 'echo $0 > {opened}' %s"})
    assert until(opened.read_text).startswith("http://127.0.0.1:5635/dash#code=")
    assert "remove `dashboard`" in done.stderr
    assert tomllib.loads(rig.home.config.read_text())["gateway"] == {"dashboard": True}

    # This is here because only one test at a time can have that port.
    assert asyncio.run(ask(url := link(rig), "m")) == 401
    assert httpx.get("http://127.0.0.1:5635/metrics").status_code == 401
    rig.fake.script("hello", "hello")
    rig.configure(f"[gateway]\ndashboard = true\nopen = true\n{APP_KEY}")
    assert asyncio.run(ask(link(rig), "m")) == 200
    rig.configure(f"[gateway]\ndashboard = true\n{APP_KEY}")
    assert asyncio.run(ask(link(rig), "m")) == 401
    assert asyncio.run(ask(url, "m", "sk-app")) == 200


@pytest.mark.parametrize("keys", ["", APP_KEY], ids=["no key", "a key"])
async def test_calls_through_the_port_count_against_the_day_s_cap(rig, fake, keys):
    rig.configure(f"[limits]\nday_usd = 0.05\n{ANY_PORT}{keys}")
    fake.aside = lambda received: Say("ok", output_tokens=received.body["max_tokens"])
    url = link(rig)
    assert [await ask(url, "m", "sk-app") for _ in range(12)][::11] == [200, 429]
    assert 0.04 < sum(row.cost_usd for row in (await rig.client().usage()).rows) <= 0.051
    assert (await rig.send()).stop == "budget"


async def test_a_key_that_came_and_went_while_it_ran_leaves_the_port_shut(rig):
    rig.configure(ANY_PORT)
    link(rig)
    rig.configure(ANY_PORT + APP_KEY)
    assert await ask(link(rig), "m") == 401
    rig.cli("--stop")
    rig.configure(ANY_PORT)
    assert await ask(link(rig), "m", "sk-app") == 401


@pytest.mark.outside
async def test_signing_out_ends_the_session_also_after_a_restart(rig):
    async def status(url, session):
        headers = {"authorization": f"Bearer {session}"}
        async with aiohttp.ClientSession(url.partition("/dash")[0]) as http:
            return (await http.post("/dash/api/agent/sessions", headers=headers)).status

    rig.configure(ANY_PORT)
    async with browsing() as page:
        await page.goto(url := link(rig))
        await expect(page.get_by_label("Message")).to_be_visible()
        session = await page.evaluate("localStorage.getItem('dash.session')")
        assert await status(url, session) == 200
        await page.get_by_label("Message").fill("a private draft")
        await press(page, "Sign out")
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert await page.evaluate("localStorage.length") == 0
        await page.get_by_label("paste its link").fill(link(rig))
        await press(page, "Sign in")
        await expect(page.get_by_label("Message")).to_have_value("")
    assert await status(url, session) == 401
    rig.cli("--stop")
    assert await status(link(rig), session) == 401


@pytest.mark.outside
@pytest.mark.parametrize("click_count", [1, 2], ids=["two clicks", "a double click"])
async def test_the_second_click_on_allow_once_approves_nothing(rig, fake, click_count):
    rig.configure(ANY_PORT + '[permissions]\nask = ["write"]')
    url = link(rig)
    fake.script(*(use("write", path=f"{name}.txt", content="x") for name in "ab"), "ok", "ok")
    for text in ("one", "two"):
        await rig.stream(text, attended=True, new=True)
    async with browsing() as page:
        await page.goto(url)
        await go(page, "Approvals")
        allow, answered = page.get_by_role("button", name="Allow once"), []
        page.on("request", lambda sent: sent.url.endswith("/approve") and answered.append(sent))
        await expect(allow).to_have_count(2)
        await expect(allow.first).to_be_enabled()
        await page.clock.install()
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 0.1"))
        await allow.first.click()
        await expect(allow).to_have_count(1)
        # A double click stays one even if the card has long been still.
        await page.clock.run_for(150 if click_count == 1 else 5000)
        await allow.hover()
        await page.mouse.down(click_count=click_count)
        await page.mouse.up(click_count=click_count)
        await page.clock.resume()
        await expect(allow).to_be_enabled()
        assert len(answered) == 1
        await allow.click()
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()


@pytest.mark.parametrize("order", [("create", "delete"), ("delete", "create")], ids=" then ".join)
async def test_the_only_provider_can_be_replaced(rig, fake, order):
    rig.configure(ANY_PORT + '[agents.coder]\nmodel = "other"')
    url, notes = link(rig), []
    bodies = {
        "create": {"name": "second", "base_url": fake.url, "models": ["n"]},
        "delete": {"name": "fake"},
    }
    async with aiohttp.ClientSession(url.partition("/dash")[0]) as http:
        headers = await signed_in(http, url)
        for verb in order:
            reply = await http.post(
                f"/dash/api/providers/{verb}", json=bodies[verb], headers=headers
            )
            assert reply.ok, await reply.text()
            notes.append((await reply.json())["note"])
    expected = "crab now uses n." if order[0] == "create" else "until you add a provider."
    assert expected in " ".join(notes)
    fake.script("Hello", "Hello")
    assert [(await rig.send(agent=agent)).model for agent in ("crab", "coder")] == ["n", "n"]


@pytest.mark.outside
async def test_an_old_session_is_searched_for_and_read_back_to_its_start(rig):
    rig.configure(ANY_PORT)
    for number in range(1, 60):
        write_session(rig, number, f"Chat {number}", days_ago=number)
    lines = [{"role": "user", "content": f"line {number}"} for number in range(150)]
    write_session(rig, 60, "Boats", [{"role": "user", "content": "the kayak"}, *lines], days_ago=90)
    async with browsing() as page:
        await page.goto(link(rig))
        await go(page, "Sessions")
        titles = page.locator("td.lead a")
        await expect(titles).to_have_count(50)
        await press(page, "Next")
        await expect(titles).to_have_count(10)
        await page.get_by_label("To", exact=True).fill(str(date.today() - timedelta(80)))
        await expect(titles).to_have_text(["Boats"])
        await page.get_by_label("Search").fill("kayak")
        await expect(titles).to_have_count(0)
        await page.get_by_role("link", name="Boats").click()
        await expect(page.get_by_text("line 149")).to_be_in_viewport()
        await expect(page.locator(".said")).to_have_count(100)
        await press(page, "Show earlier messages")
        await expect(page.locator(".said").first).to_have_text("the kayak")
        await expect(page.locator(".said")).to_have_count(151)


@pytest.mark.outside
async def test_the_requests_page_finds_a_failure_and_shows_a_refusal(rig, fake):
    rig.configure(ANY_PORT + APP_KEY)
    url = link(rig)
    fake.script(Fail(400, "The tide is out"), "ok", "ok")
    statuses = [await ask(url, "m", key) for key in ("sk-app", "sk-app", "sk-wrong", "sk-wrong")]
    assert statuses == [400, 200, 401, 401]
    async with browsing() as page:
        await page.goto(url)
        await go(page, "Requests")
        results = page.locator("[data-label=Result]")
        await expect(results).to_have_text(["401", "OK", "400"])
        await expect(page.get_by_text("2 requests refused")).to_be_visible()
        await press(page, "Paused")
        assert await ask(url, "m", "sk-app") == 200
        await page.get_by_label("Key", exact=True).fill("app")
        await expect(results).to_have_text(["OK", "400"])
        await press(page, "Live")
        await expect(results).to_have_text(["OK", "OK", "400"])
        await page.get_by_label("Error contains").fill("TIDE")
        await expect(results).to_have_text(["400"])
        await page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
        await expect(page.get_by_text("Nothing found")).to_be_visible()


async def test_the_keys_page_says_whom_a_key_acts_for(rig):
    key = 'name = "webui"\nkey = "sk-webui"\nperson = "owner"'
    rig.configure(f"{ANY_PORT}[[gateway.keys]]\n{key}")
    async with browsing() as page:
        await page.goto(link(rig))
        await go(page, "Keys")
        await expect(page.locator("tr[data-key=webui]")).to_contain_text("the agent as owner")
