"""The file tools never destroy what the model could not see."""

import codecs
import re
from dataclasses import replace

import pytest

from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.read import Read, read
from crabtalk.plugins.files.search import Grep, grep
from crabtalk.sdk import ToolError
from tests.fakes.provider import Say, call, use

KEY = "sk-fake-key-0123456789"
SETTINGS = f"[app]\nkey = {KEY}\nport = 1\n"


def without_numbers(text):
    return re.sub(r"(?m)^\d+\t", "", text)


async def seen(turn, path="f", **part):
    """Read, and go on to the model's next reply."""
    text = await read(Read(path, **part), turn)
    turn.seen_files.model_replied()
    return without_numbers(text)


@pytest.fixture
def file(turn):
    return turn.cwd / "f"


@pytest.fixture
def masking(turn, file):
    file.write_text(SETTINGS)
    return replace(turn, redact=lambda text: text.replace(KEY, "[redacted]"))


async def test_a_mask_is_not_written_over_a_configured_key(rig, fake):
    (rig.work / "app.ini").write_text(SETTINGS)
    fake.script(
        use("read", path="app.ini"),
        use("write", path="app.ini", content="[app]\nkey = [redacted]\nport = 2\n"),
        use("edit", path="app.ini", old_string="port = 1", new_string="port = 2"),
        "ok",
    )
    await rig.send()
    shown, refused, _ = rig.results()
    assert "key = [redacted]" in shown
    assert "Use edit" in refused
    assert (rig.work / "app.ini").read_text() == SETTINGS.replace("port = 1", "port = 2")


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_mask_is_not_written_over_a_secret_in_an_env_file(rig, fake, restarted):
    before = "STRIPE_SECRET_KEY=sk_live_0123456789abcdef\nPORT=1\n"
    (rig.work / ".env").write_text(before)
    fake.script(use("read", path=".env"), "ok")
    await rig.send()
    if restarted:
        rig.cli("--stop")
    changed = without_numbers(rig.results()[0]).replace("=1", "=2")
    fake.script(use("write", path=".env", content=changed), "ok")
    await rig.send(resume=True)
    assert "stands for a secret" in rig.results()[-1]
    assert (rig.work / ".env").read_text() == before


@pytest.mark.parametrize(
    "attempt",
    [
        Write("f", "[app]\nkey = <your key>\nport = 2\n"),
        Write("f", ""),
        Edit("f", "key = [redacted]\nport = 1", "key = [redacted]\nport = 2"),
        Edit("f", "key = ", "key = [redacted]"),
        Edit("f", "1", "2", replace_all=True),
    ],
)
async def test_no_change_loses_or_spoils_a_masked_secret(masking, file, attempt):
    await seen(masking)
    with pytest.raises(ToolError, match="stands for a secret"):
        await change(attempt, masking)
    assert file.read_text() == SETTINGS


async def test_a_secret_that_the_model_quotes_can_be_replaced(masking, file):
    await change(Edit("f", KEY, "new"), masking)
    assert "key = new" in file.read_text()


async def test_a_copy_made_from_masked_text_says_that_it_lacks_the_secret(masking):
    done = await change(Write("copy", "key = [redacted]\n"), masking)
    assert "not a secret" in done.text


async def test_the_masks_words_can_be_written_in_a_file_without_secrets(turn, file):
    file.write_text("Ann said so.")
    await change(Edit("f", "Ann", "[redacted]"), turn)
    assert file.read_text() == "[redacted] said so."


def test_grep_cannot_spell_out_a_secret(masking, file, engine):
    assert grep(Grep("sk-fake-k"), masking) == "No line matches."
    file.write_text("x" * 290 + KEY + "y" * 100)
    assert "sk-fake" not in grep(Grep("^x"), masking)


async def test_a_write_waits_until_the_persons_change_has_been_read(rig, fake):
    path = rig.work / "list.md"
    path.write_text("milk\n")
    fake.script(use("read", path="list.md"), "Milk.")
    await rig.send()
    path.write_text("milk\neggs\n")
    fake.script(
        use("write", path="list.md", content="milk\ntea\n"),
        use("read", path="list.md"),
        use("write", path="list.md", content="milk\neggs\ntea\n"),
        "ok",
    )
    await rig.send(resume=True)
    assert "has changed since you read it" in rig.results()[1]
    assert path.read_text() == "milk\neggs\ntea\n"


async def test_what_was_read_is_still_known_after_a_restart(rig, fake):
    for name in "ab":
        (rig.work / name).write_text("old\n")
    fake.script(Say(calls=[call("read", path=name) for name in "ab"]), "ok")
    await rig.send()
    rig.cli("--stop")
    (rig.work / "b").write_text("new\n")
    fake.script(Say(calls=[call("write", path=name, content="mine\n") for name in "ab"]), "ok")
    await rig.send(resume=True)
    assert [(rig.work / name).read_text() for name in "ab"] == ["mine\n", "new\n"]


async def test_a_read_beside_the_write_does_not_count(rig, fake):
    (rig.work / "f").write_text("unseen\n")
    fake.script(Say(calls=[call("read", path="f"), call("write", path="f", content="x")]), "ok")
    await rig.send()
    assert (rig.work / "f").read_text() == "unseen\n"


async def test_a_change_by_the_agents_own_command_must_be_read_too(rig, fake, sandbox):
    fake.script(
        use("write", path="f", content="one\n"),
        use("bash", command="date >> f"),
        use("write", path="f", content="two\n"),
        "ok",
    )
    await rig.send()
    assert "has changed since you read it" in rig.results()[-1]


async def test_a_file_that_was_never_read_is_not_replaced(turn, file):
    file.write_text("precious")
    with pytest.raises(ToolError, match="Read it first"):
        await change(Write("f", "new"), turn)
    assert file.read_text() == "precious"


@pytest.mark.parametrize("before", ["", "same"])
async def test_a_write_that_loses_nothing_needs_no_read(turn, file, before):
    file.write_text(before)
    await change(Write("f", "same"), turn)
    assert file.read_text() == "same"


async def test_a_file_must_be_read_to_its_end(turn, file):
    file.write_text("".join(f"{digit * 500}\n" for digit in "123"))
    await seen(turn, limit=1)
    await seen(turn, offset=3)
    with pytest.raises(ToolError, match="from offset=2"):
        await change(Write("f", "new"), turn)
    await seen(turn, offset=2, limit=1)
    await change(Write("f", "new"), turn)
    assert file.read_text() == "new"


async def test_a_line_that_was_cut_has_not_been_seen(turn, file):
    file.write_text("x" * 100_000)
    await seen(turn)
    with pytest.raises(ToolError, match="Nothing was written"):
        await change(Write("f", "new"), turn)


async def test_the_models_own_writes_and_edits_need_no_new_read(turn, file):
    for step in (Write("f", "one"), Edit("f", "one", "two"), Write("f", "three")):
        await change(step, turn)
    assert file.read_text() == "three"


async def test_an_edit_keeps_the_persons_change_and_does_not_count_as_reading_it(turn, file):
    await change(Write("f", "one\n"), turn)
    file.write_text("one\ntheirs\n")
    await change(Edit("f", "one", "two"), turn)
    with pytest.raises(ToolError, match="has changed"):
        await change(Write("f", "three\n"), turn)
    assert file.read_text() == "two\ntheirs\n"


async def test_a_binary_file_is_not_replaced_by_text(turn, file):
    file.write_bytes(b"PK\3\4\0\0\0\1")
    with pytest.raises(ToolError, match="move or delete it first"):
        await change(Write("f", "text"), turn)


FORMS = [
    ("café", b"", "cp1252"),
    ("設定ファイル", b"", "shift_jis"),
    ("Рисует графики", b"", "cp1251"),
    ("café", codecs.BOM_UTF8, "utf-8"),
    ("café", codecs.BOM_UTF16_LE, "utf-16-le"),
    ("café", codecs.BOM_UTF16_BE, "utf-16-be"),
    ("café", codecs.BOM_UTF32_LE, "utf-32-le"),
]


@pytest.mark.parametrize(("word", "bom", "encoding"), FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("tool", ["edit", "write"])
async def test_a_change_keeps_the_files_form(turn, file, word, bom, encoding, newline, tool):
    before, after = f"name = {word}\nend", f"name = {word}\nalso = {word}\nend"
    file.write_bytes(bom + before.replace("\n", newline).encode(encoding))
    file.chmod(0o751)
    assert await seen(turn) == before
    assert grep(Grep(word), turn) == f"f:1:name = {word}"
    edit = Edit("f", "end", f"also = {word}\nend")
    await change(edit if tool == "edit" else Write("f", after), turn)
    assert file.read_bytes() == bom + after.replace("\n", newline).encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751


async def test_a_write_keeps_mixed_line_endings(turn, file):
    file.write_bytes(b"a\r\nb\nc\r\n")
    await seen(turn)
    await change(Write("f", "a\nb\nnew\nc\n"), turn)
    assert file.read_bytes() == b"a\r\nb\nnew\r\nc\r\n"


async def test_a_character_that_the_encoding_lacks_is_refused(turn, file):
    file.write_bytes("Müller\n".encode("cp1252"))
    with pytest.raises(ToolError, match="stored as cp1252, which has no '✓'"):
        await change(Edit("f", "Müller", "Müller ✓"), turn)
    assert file.read_bytes() == "Müller\n".encode("cp1252")


async def test_a_stray_byte_garbles_nothing_else_and_outlives_changes(turn, file):
    file.write_bytes("Müller 設定\n".encode() + b"\xff end\n")
    shown = await seen(turn)
    assert shown == "Müller 設定\n\ufffd end\n"
    assert grep(Grep("Müller"), turn) == "f:1:Müller 設定"
    with pytest.raises(ToolError, match="no character"):
        await change(Write("f", f"{shown}more\n"), turn)
    await change(Edit("f", "end", "Köln"), turn)
    assert file.read_bytes() == "Müller 設定\n".encode() + b"\xff " + "Köln\n".encode()


@pytest.mark.parametrize(
    "data",
    ["Name;Ort\r\nMüller;Köln\r\n".encode("cp1252"), "Müller;Köln\n".encode() + b"\x92\n"],
    ids=["windows-1252", "stray byte"],
)
def test_older_text_is_read_in_the_same_way_everywhere(rig, fake, data):
    skill = rig.home.skills / "names" / "SKILL.md"
    entry = rig.home.root / "memory" / "entries" / "names.md"
    for path in (skill, entry):
        path.parent.mkdir(parents=True, exist_ok=True)
    skill.write_bytes(b"---\ndescription: Names.\n---\n" + data)
    for path in (entry, rig.work / "AGENTS.md", rig.work / "names.csv"):
        path.write_bytes(data)
    calls = [
        call("read", path="names.csv"),
        call("grep", pattern="Müller", glob="*.csv"),
        call("skill", name="names"),
        call("recall", query="Müller"),
    ]
    fake.script(Say(calls=calls), "ok")
    assert rig.cli("run", "go", "--file", "names.csv").returncode == 0
    system, message = rig.sent()[:2]
    attachment = str(message["content"]).partition("<attachment")[2]
    for text in (system["content"], attachment, *rig.results()):
        assert "Müller;Köln" in text


async def test_no_cut_near_miss_or_context_line_shows_part_of_a_secret(masking, file, engine):
    with pytest.raises(ToolError, match=r"nearest.*\nkey = \[redacted\]$"):
        await change(Edit("f", "key = [redactid]", "x"), masking)
    assert "f-2-key = [redacted]" in grep(Grep("port", context=1), masking)
    assert grep(Grep("sk-fake-k", output_mode="count"), masking) == "No line matches."
    assert grep(Grep("sk-fake-k", output_mode="files_with_matches"), masking) == "No line matches."
    file.write_text("x" * 29_790 + KEY + "y" * 40_000)
    assert "sk-f" not in await seen(masking)
    assert "6789" not in await seen(masking, column=29_795)


async def test_line_numbers_do_not_disguise_a_secret_of_several_lines(turn, file):
    secret = "first1\nsecond2\nthird3"
    file.write_text(f"a\nkey = {secret}\nb\n")
    masking = replace(turn, redact=lambda text: text.replace(secret, "[redacted]"))
    assert await read(Read("f"), masking) == "1\ta\n2\tkey = [redacted]\n5\tb\n"
