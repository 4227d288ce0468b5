"""The chat, in Chromium."""

import asyncio
import base64
import re
import socket

import pytest
from playwright.async_api import expect

from tests.browser import browsing, go, press, submit
from tests.crabtalk.agent_port import port_settings
from tests.crabtalk.daemon.dashboard import ANY_PORT, link
from tests.fakes.provider import Gate, Say, use

pytestmark = pytest.mark.outside
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501
HOSTILE = """\
# Plan
**Bold** <script>alert(1)</script> <img src=x onerror=alert(1)>
![logo](https://remote.example/logo.png) [run](javascript:alert(1)) [local](/dash#code=x)

```python
print("<b>")
```
"""


async def say(page, text):
    box = page.get_by_label("Message", exact=True)
    await box.fill(text)
    await press(page, "Send")
    await expect(box).to_have_value("")


async def choose(page, **settings):
    await page.locator("button.settings").click()
    await submit(page, "Save", **settings)


async def lose_the_reply(route):
    await route.fetch()
    await route.abort()


async def from_menu(page, label):
    await press(page, "More")
    await press(page, label)


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_a_file_an_approval_a_reload_an_undo_and_a_stop(rig, fake, screen):
    rig.configure(ANY_PORT)
    note, writing, stopped = rig.work / "note.txt", Gate(), Gate()
    fake.script(
        use("write", path="note.txt", content="High tide at six\n"),
        Say("I have saved the **tide** for you.", gate=writing),
        Say("This will never be finished.", gate=stopped),
    )
    async with browsing(**screen) as page:
        await page.goto(link(rig))
        box, thread = page.get_by_label("Message", exact=True), page.locator(".thread")
        await choose(page, folder=str(rig.work), mode="ask", model="other")
        upload = {"name": "tides.txt", "mimeType": "text/plain", "buffer": b"high at 06:00"}
        await page.locator("input[type=file]").set_input_files(upload)
        await expect(page.get_by_label("Remove tides.txt")).to_be_visible()
        await box.fill("Note the tide")
        await page.reload()
        await expect(box).to_have_value("Note the tide")
        await expect(page.get_by_label("Remove tides.txt")).to_be_visible()
        await press(page, "Send")

        await expect(page.locator(".said")).to_have_text("Note the tidetides.txt")
        await expect(page.locator(".approval")).to_contain_text("+High tide at six")
        assert "high at 06:00" in str(rig.sent()) and fake.requests[0].body["model"] == "other"
        assert not note.exists()
        await expect(page.locator(".entries")).to_contain_text("Waiting for you")
        await press(page, "Allow once")
        await expect(page.locator(".entries")).to_contain_text("Working")

        await expect(page.locator(".markdown")).to_have_text("I ha")
        await box.fill("A draft")
        await page.reload()
        await expect(page.locator(".markdown")).to_have_text("I ha")
        await expect(box).to_have_value("A draft")
        writing.opened.set()
        await expect(page.locator(".markdown")).to_have_text("I have saved the tide for you.")
        await page.locator(".call summary").click()
        await expect(page.locator(".call .diff")).to_contain_text("+High tide at six")
        await expect(page.get_by_role("button", name="Stop")).to_be_hidden()

        assert note.exists()
        await press(page, "Undo")
        await expect(thread.locator("..")).to_contain_text("Removed: note.txt")
        assert not note.exists()
        await expect(box).to_have_value("A draft")

        await say(page, "And another thing")
        await expect(page.locator(".markdown").last).to_have_text("This")
        await press(page, "Stop")
        await expect(thread).to_contain_text("Stopped.")
        await expect(page.locator(".markdown")).to_have_count(2)
        stopped.opened.set()
        width = screen["viewport"]["width"]
        assert await page.evaluate("document.documentElement.scrollWidth") == width
        await expect(box).to_be_in_viewport()


async def test_a_model_s_text_is_rendered_and_can_run_and_load_nothing(rig, fake):
    rig.configure(ANY_PORT)
    fake.script(HOSTILE)
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        await page.get_by_label("Message", exact=True).fill("Plan it")
        await page.keyboard.press("Enter")
        answer = page.get_by_role("log").locator(".markdown")
        await expect(answer.get_by_role("heading")).to_have_text("Plan")
        await expect(answer.locator("strong")).to_have_text("Bold")
        await expect(answer.locator("pre")).to_have_text('print("<b>")')
        await expect(answer).to_contain_text("<script>alert(1)</script>")
        await expect(answer.locator("a")).to_have_text(["[picture: logo]"])
        assert await answer.locator("img, script").count() == 0


async def test_a_terminal_s_turn_is_steered_and_its_question_answered_by_keyboard(rig, fake):
    rig.configure(ANY_PORT)
    url, gate = link(rig), Gate()
    question = {"question": "Which harbour?", "options": [{"label": "Hull"}, {"label": "Looe"}]}
    asking = use("ask_user", questions=[question])
    asking.text, asking.gate = "Let me ask.", gate
    fake.script(asking, "Looe it is.")
    turn = await rig.stream("Plan a trip", attended=True)
    async with browsing(**DESKTOP) as page:
        await page.goto(url)
        await page.locator(".entries a").click()
        await expect(page.get_by_role("button", name="Stop")).to_be_visible()
        await page.keyboard.type("Make it cheap\n")
        await expect(page.locator(".waiting")).to_contain_text("Make it cheap")
        gate.opened.set()
        await page.get_by_label("Looe").press("Space")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("log")).to_contain_text("Looe it is.")
        await expect(page.locator(".said")).to_have_text(["Plan a trip", "Make it cheap"])
    assert (await turn.result()).content == "Looe it is."
    assert "Looe" in rig.results()[0] and "Make it cheap" in str(rig.sent()[-1])


async def test_commands_renaming_forking_and_deleting(rig, fake):
    rig.configure(ANY_PORT)
    rig.prefix_may_change = "a rewind"
    fake.script("One.", "Two.")
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        box, title = page.get_by_label("Message", exact=True), page.locator("h1")
        await box.press_sequentially("/mod")
        await expect(page.get_by_role("option")).to_have_count(2)
        await page.keyboard.press("Tab")
        await page.keyboard.type("nonsense\n")
        await expect(page.locator(".composer")).to_contain_text("No provider lists that model")
        await say(page, "/model other")
        await expect(page.locator("button.settings")).to_contain_text("other")
        for text, answer in (("first", "One."), ("second", "Two.")):
            await say(page, text)
            await expect(page.get_by_role("log")).to_contain_text(answer)
        assert [request.body["model"] for request in fake.requests] == ["other", "other"]
        await expect(title).to_have_text("A Fine Title")
        await from_menu(page, "Rename")
        await submit(page, "Rename", title="Tides")
        await expect(title).to_have_text("Tides")

        await page.get_by_role("button", name="Fork from here").first.click()
        await expect(title).to_have_text("Tides (fork)")
        await expect(page.locator(".said")).to_have_text(["first"])
        await from_menu(page, "Delete")
        await submit(page, "Delete")
        await expect(title).to_have_text("New chat")
        assert [info.title for info in await rig.client().sessions()] == ["Tides"]

        await say(page, "/resume 1")
        await expect(page.locator(".said")).to_have_count(2)
        await box.fill("/rewind 2")
        await page.keyboard.press("Enter")
        await expect(page.locator(".said")).to_have_text(["first"])
        await expect(box).to_have_value("second")


async def test_a_pasted_picture_a_dropped_file_and_a_file_that_comes_back(rig, fake):
    rig.configure(ANY_PORT)
    (rig.work / "chart.csv").write_text("tide,6")
    fake.script(use("call_tool", name="send_message", arguments={"files": ["chart.csv"]}), "Here.")
    give = """(target, [type, name, data]) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
        const options = { bubbles: true, clipboardData: files, dataTransfer: files };
        target.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
    }"""
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        await choose(page, folder=str(rig.work))
        await page.locator("textarea").evaluate(give, ["paste", "dot.png", PIXEL])
        dropped = ["drop", "../a.txt", base64.b64encode(b"dropped").decode()]
        await page.locator(".scroller").evaluate(give, dropped)
        await expect(page.locator(".chip")).to_have_count(2)
        await press(page, "Send")
        await expect(page.get_by_role("log").locator("img")).to_have_js_property("naturalWidth", 1)
        await expect(page.locator(".said .tag")).to_have_text(["dot.png", "a.txt"])
        async with page.expect_download() as download:
            await press(page, "Download chart.csv")
        assert (await (await download.value).path()).read_text() == "tide,6"
    assert "image_url" in str(rig.sent(0)) and "dropped" in str(rig.sent(0))


async def test_the_page_outlasts_a_lost_connection_and_is_the_same_after_a_restart(rig, fake):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        rig.configure(f'[gateway]\nlisten = "127.0.0.1:{spare.getsockname()[1]}"\n')
    first, child = Gate(), Gate()
    fake.script(
        Say("Heard you the first time.", gate=first),
        use("delegate", tasks=[{"agent": "explore", "message": "look around"}]),
        Say("Looking", gate=child),
    )
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        thread = page.locator(".thread")
        await page.route("**/chat/send", lose_the_reply, times=1)
        await page.get_by_label("Message", exact=True).fill("Hello")
        await press(page, "Send")
        await expect(page.locator(".composer")).to_contain_text("Send it again")
        await press(page, "Send")
        await expect(page.locator(".markdown")).to_have_text("Hear")
        await page.route("**/chat/watch", lambda route: route.abort())
        first.opened.set()
        await expect(page.get_by_text("The connection is lost")).to_be_visible()
        await page.unroute("**/chat/watch")
        await expect(page.get_by_role("log")).to_contain_text("Heard you the first time.")
        await expect(page.locator(".said")).to_have_count(1)

        await say(page, "Explore")
        await asyncio.to_thread(child.reached.wait, 30)
        await expect(page.locator(".subagent")).to_contain_text("in progress")
        await page.get_by_label("Message", exact=True).press("Escape")
        await expect(page.locator(".subagent")).to_have_text("Subagent exploreStopped")
        await expect(page.get_by_role("button", name="Stop")).to_be_hidden()
        child.opened.set()
        before = await thread.inner_text()
        assert "Stopped." in before
        await asyncio.to_thread(rig.cli, "--restart")
        link(rig)
        await page.reload()
        await expect(thread).to_have_text(before, use_inner_text=True)


async def test_a_resumed_turn_can_ask_and_a_draft_outlasts_its_conversation(rig, fake):
    rig.configure(port_settings()[1])
    fake.script(*(use("write", path="note.txt", content="High tide") for _ in range(2)), "Saved.")
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        box, lost = page.get_by_label("Message", exact=True), page.get_by_text("connection is lost")
        await choose(page, folder=str(rig.work), mode="ask")
        await say(page, "Note the tide")
        await expect(page.locator(".approval")).to_be_visible()
        await asyncio.to_thread(rig.kill_daemon)
        await expect(lost).to_be_visible()
        await asyncio.to_thread(rig.cli, "--start")
        await expect(page.get_by_text("Going on with a turn")).to_be_visible()
        allow = page.get_by_role("button", name="Allow once")
        await expect(allow).to_be_enabled()
        await allow.press("Enter")
        await expect(page.locator(".ending")).to_be_visible()
        assert (rig.work / "note.txt").read_text() == "High tide"
        await expect(box).to_be_focused()

        await box.fill("A long thought")
        await asyncio.to_thread(rig.cli, "sessions", "delete", "1")
        await press(page, "Start a new chat")
        await expect(page.locator("h1")).to_have_text("New chat")
        await expect(box).to_have_value("A long thought")


async def test_a_rewritten_file_shows_its_change_and_a_resent_undo_runs_once(rig, fake):
    rig.configure(ANY_PORT)
    url, plan = link(rig), rig.work / "plan.txt"
    for hour in (8, 9):
        fake.script(use("write", path="plan.txt", content=f"Saturday\nLeave at {hour}\n"), "Saved.")
        await rig.send(f"Leave at {hour}", resume=True)
    async with browsing(**DESKTOP) as page:
        await page.goto(url)
        await page.locator(".entries a").click()
        changed = page.locator(".call").last.locator(".diff :is(.good, .bad)")
        await expect(changed).to_have_text(["-Leave at 8", "+Leave at 9"])

        await page.route("**/chat/send", lose_the_reply, times=1)
        await page.get_by_label("Message", exact=True).fill("/undo")
        await press(page, "Send")
        await expect(page.locator(".composer")).to_contain_text("Send it again")
        await press(page, "Send")
        await expect(page.locator(".reply")).to_contain_text("plan.txt")
    assert plan.read_text() == "Saturday\nLeave at 8\n"


async def test_the_model_and_the_mode_follow_the_conversation_but_bypass_does_not(rig, fake):
    rig.configure(ANY_PORT)
    rig.prefix_may_change = "the model and the mode change"
    url = link(rig)
    fake.script(*"abcdef")
    await rig.send("From the terminal", model="other", mode="plan")

    def last_turn():
        accepted = [record for record in rig.records() if record.get("record") == "accepted"][-1]
        return accepted["model"], accepted.get("mode", "")

    async with browsing(**DESKTOP) as page:
        await page.goto(url)
        await page.locator(".entries a").click()
        settings, endings = page.locator("button.settings"), page.locator(".ending")
        await expect(settings).to_contain_text("other · plan")
        await say(page, "From the browser")
        await expect(endings).to_have_count(2)
        assert last_turn() == ("other", "plan")

        await choose(page, model="", mode="")
        await page.reload()
        await expect(endings).to_have_count(2)
        await expect(settings).to_contain_text("m · auto")
        await say(page, "As usual")
        await expect(endings).to_have_count(3)
        assert last_turn() == ("m", "")

        await rig.send("Anything goes", resume=True, model="other", mode="bypass")
        await expect(settings).to_contain_text("other · auto")
        await say(page, "Not here")
        await expect(endings).to_have_count(5)
        assert last_turn() == ("other", "")


async def test_it_can_be_installed(rig):
    rig.configure(ANY_PORT)
    async with browsing(**PHONE) as page:
        await page.goto(link(rig))
        browser = await page.context.new_cdp_session(page)
        manifest = await browser.send("Page.getAppManifest")
        assert (manifest["errors"], manifest["manifest"]["name"]) == ([], "crabtalk")
        errors = (await browser.send("Page.getInstallabilityErrors"))["installabilityErrors"]
        assert {error["errorId"] for error in errors} <= {"in-incognito"}


async def test_memory_is_added_searched_edited_pinned_and_forgotten(rig):
    rig.configure(ANY_PORT)
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        await go(page, "Memory")
        for name, content in (("Coffee", "Flat white"), ("Boat", "Moored at Looe")):
            await press(page, "Add a memory")
            await submit(page, "Add", name=name, content=content)
        await press(page, "Add a memory")
        await submit(page, "Add", closes=False, name="coffee", content="Lost")
        await expect(page.get_by_role("dialog")).to_contain_text("There is an entry named")
        await press(page, "Cancel")
        await page.get_by_label("Search").fill("white")
        await expect(page.locator("main section h2")).to_have_text(["Coffee"])
        await press(page, "Pin")
        await expect(page.get_by_text("Pinned", exact=True)).to_be_visible()
        await press(page, "Edit")
        await submit(page, "Save", content="Flat white, no sugar")
        entry = await rig.client().memory.get("Coffee")
        assert (entry.content, entry.pinned) == ("Flat white, no sugar", True)
        await press(page, "Forget")
        await submit(page, "Forget")
        await expect(page.get_by_text("Nothing found")).to_be_visible()


async def test_jobs_are_made_edited_and_paused_and_each_shows_its_own_runs(rig, fake):
    rig.configure(ANY_PORT)
    fake.script("The tide is in.")
    async with browsing(**DESKTOP) as page:
        await page.goto(link(rig))
        await go(page, "Jobs")
        await press(page, "Add a job")
        await submit(page, "Add", closes=False, task="Check the tide", schedule="whenever")
        await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("whenever")
        await submit(page, "Add", schedule="0 0 1 6 *")
        await press(page, "Run now")
        rare = page.locator("tr[data-key='1']")
        await expect(rare).to_contain_text("done")
        await press(page, "Add a job")
        await submit(page, "Add", kind="message", task="Stretch", schedule="every 2 hours")
        for _ in range(60):
            await rig.client().cron.run(2)
        await press(rare, "Pause")
        await expect(rare).to_contain_text(re.compile("paused.*done"))
        await press(rare, "Edit")
        await submit(page, "Save", task="Check the wind")
        await rare.get_by_role("link", name="Check the wind").click()
        await expect(page.locator("[data-label=Outcome]")).to_have_text(["done"])
        await page.go_back()
        await page.get_by_role("link", name="Stretch").click()
        await expect(page.locator("[data-label=Outcome]")).to_have_count(50)
        await press(page, "Next")
        await expect(page.locator("[data-label=Outcome]")).to_have_count(10)
