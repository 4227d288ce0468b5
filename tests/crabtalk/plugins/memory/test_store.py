import asyncio
import zlib
from array import array
from contextlib import aclosing

import pytest

from crabtalk.index import vector_index, words
from crabtalk.index.embedder import EmbedderError
from crabtalk.plugins.memory import rendering
from crabtalk.plugins.memory.entry import Entry
from crabtalk.plugins.memory.store import MemoryStore

SYNONYMS = {"teeth": "dentist", "automobile": "car"}


class Toy:
    """Texts are near if they share words or synonyms. Numbers mean nothing to it."""

    notice = ""

    def __init__(self, model="toy", size=512, offset=0.0):
        self.model, self.size, self.offset = model, size, offset
        self.seen, self.down, self.open = [], False, asyncio.Event()
        self.open.set()

    async def embed(self, texts):
        await self.open.wait()
        if self.down:
            raise EmbedderError("The toy is down.")
        self.seen += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        found = {SYNONYMS.get(word, word) for word in words.terms(text) if word.isalpha()}
        vector = array("f", [self.offset] * self.size)
        for word in found:
            vector[zlib.crc32(word.encode()) % self.size] += len(found) ** -0.5
        return vector.tobytes()


class Shelf:
    def __init__(self, home):
        self.home, self.entries = home, home / "memory" / "entries"
        self.embedder, self.retracted = None, []
        self.memory = MemoryStore(home, lambda: self.embedder, self.retract)

    def retract(self, scope, texts, arguments):
        self.retracted += texts

    async def restart(self):
        await self.memory.aclose()
        self.memory = MemoryStore(self.home, lambda: self.embedder, self.retract)

    async def save(self, scope="owner", **entries):
        for name, content in entries.items():
            await self.memory.save(scope, Entry(name, "", content))

    async def find(self, query, scope="owner"):
        found = await self.memory.search(scope, query, 5)
        self.notes = found.notes
        return [stored.entry.name for stored in found.entries]

    async def unasked(self, message, seconds=30):
        return [s.entry.name for s in await self.memory.relevant("owner", message, 5, seconds)]

    async def content(self, name):
        stored = await self.memory.get("owner", name)
        return stored and stored.entry.content

    async def aclose(self):
        await self.memory.aclose()


@pytest.fixture
async def shelf(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_BACKOFF_S", 0)
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.MAX_SCAN_INTERVAL_S", 0)
    async with aclosing(Shelf(tmp_path)) as shelf:
        yield shelf


@pytest.mark.parametrize(
    ("content", "query"),
    [
        ("周五下午去机场接朋友", "机场"),
        ("周五下午去机场接朋友", "我什么时候去机场"),
        ("我的猫叫小白", "猫"),
        ("用Python写脚本", "python"),
        ("用Python写脚本", "python脚本"),
        ("金曜日にコーヒーを買う", "コーヒー"),
        ("금요일에 공항에서 만나요", "공항"),
        ("ไปสนามบินวันศุกร์", "สนามบิน"),
        ("मुझे हिन्दी पसंद है", "हिन्दी"),
        ("Встреча в Москве", "москве"),
        ("Zoë's café", "zoe cafe"),
        ("dentist on Monday", "when is the dentist visit"),
        ("She runs daily", "running"),
        ("the key is db_host", 'DB_HOST" OR NEAR(* -x:'),
        ("The Who", "the who"),
        ("zebra", " ".join(f"word{n}" for n in range(5000)) + " zebra"),
    ],
    ids=range(16),
)
async def test_keywords_find(shelf, content, query):
    await shelf.save(wanted=content, decoy="今天天气很好 nothing alike")
    assert await shelf.find(query) == ["wanted"]
    assert shelf.notes == ['Searched by keyword only. `embedding` is "off" in [system.memory].']


async def test_more_words_in_common_rank_higher_and_junk_finds_nothing(shelf):
    await shelf.save(one="red", three="red green blue", two="red green")
    assert await shelf.find("red green blue") == ["three", "two", "one"]
    assert [await shelf.find(query) for query in ("", "***", '"', "\0")] == [[]] * 4


async def test_changes_by_hand_are_seen_and_an_edit_keeps_what_it_replaced(shelf):
    await shelf.save(pet="a hamster")
    (shelf.entries / "work").mkdir()
    (shelf.entries / "work" / "desk.md").write_text("third floor")
    assert await shelf.find("floor") == ["desk"]
    (shelf.entries / "work" / "desk.md").unlink()
    (shelf.entries / "pet.md").write_text("a ferret")
    assert [await shelf.find(q) for q in ("floor", "hamster", "ferret")] == [[], [], ["pet"]]
    await shelf.memory.restore("owner", "pet")
    assert await shelf.content("pet") == "a hamster"


async def test_between_sweeps_new_files_and_stale_hits_are_still_noticed(shelf, monkeypatch):
    await shelf.save(pet="a hamster")
    await shelf.find("hamster")
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.MAX_SCAN_INTERVAL_S", 3600)
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.SCAN_TIME_SHARE", 1e-12)
    (shelf.entries / "pet.md").write_text("a ferret")
    assert await shelf.find("hamster") == []
    (shelf.entries / "desk.md").write_text("third floor")
    assert await shelf.find("floor") == ["desk"]


async def test_a_file_that_cannot_load_is_named_and_the_rest_work(shelf):
    await shelf.save(good="fine")
    (shelf.entries / "photo.md").write_bytes(b"\0\1")
    (shelf.entries / "dangling.md").symlink_to("nowhere")
    (shelf.entries / "loop").symlink_to(shelf.entries)
    entries, notes = await shelf.memory.listing("owner")
    assert [stored.key for stored in entries] == ["entries/good.md"]
    assert ["dangling.md" in notes[0], "photo.md" in notes[1], len(notes)] == [True, True, 2]
    assert (await shelf.memory.listing("guest:x")).notes == []


@pytest.mark.parametrize("damage", ["garbage", "cut", "middle", "gone"])
async def test_a_damaged_index_rebuilds_itself(shelf, damage):
    shelf.embedder = Toy()
    await shelf.save(visit="dentist on Monday")
    await shelf.find("teeth")
    await shelf.restart()
    path = shelf.memory.database.path
    data = path.read_bytes()
    path.unlink()
    spoilt = {"garbage": b"?" * 9000, "cut": data[:9000], "middle": data[:4096].ljust(len(data))}
    if damage in spoilt:
        path.write_bytes(spoilt[damage])
    assert await shelf.find("teeth") == ["visit"]


async def test_scopes_are_apart_in_every_operation(shelf):
    shelf.embedder = Toy()
    await shelf.save(secret="dentist on Monday", private="car")
    await shelf.save("guest:../entries", secret="dentist on Friday")
    for scope in ("guest:../entries", "guest:other", "group:1"):
        assert await shelf.find("automobile car", scope) == []
        assert not await shelf.memory.get(scope, "private")
        assert not await shelf.memory.get(scope, "../../entries/private")
        assert not await shelf.memory.forget(scope, "private", purge=True)
    assert await shelf.memory.forget("guest:../entries", "secret")
    assert not await shelf.memory.restore("owner", "secret")
    assert await shelf.content("secret") == "dentist on Monday"


async def test_names_that_share_a_slug_do_not_overwrite_each_other(shelf):
    await shelf.save(**{"C notes": "1", "C++ notes": "2", "c_NOTES": "3", "../../x": "4", "!": "5"})
    assert [await shelf.content(name) for name in ("c-notes", "C++ notes")] == ["3", "2"]
    files = {path.name for path in shelf.entries.iterdir()}
    assert files == {"c-notes.md", "c-notes-2.md", "x.md", "entry.md"}


async def test_every_rewrite_can_be_restored_and_so_can_a_restore(shelf):
    for content in ("one", "two", "two", "three"):
        await shelf.save(n=content)
    assert list(await shelf.memory.versions("owner", "n")) == [1, 2]
    await shelf.memory.restore("owner", "n", 1)
    assert (await shelf.content("n"), await shelf.find("three")) == ("one", [])
    await shelf.memory.restore("owner", "n")
    assert await shelf.content("n") == "three"


async def test_a_forgotten_file_comes_back_where_and_as_it_was(shelf):
    path = shelf.entries / "work" / "My Notes (1).md"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbfthird floor\r\n")
    assert await shelf.memory.forget("owner", "my notes (1)")
    assert not path.exists() and not await shelf.memory.forget("owner", "my notes (1)")
    await shelf.memory.restore("owner", "my notes (1)")
    assert path.read_bytes() == b"\xef\xbb\xbfthird floor\r\n"


async def test_purge_retracts_every_version_and_leaves_no_trace_on_disk(shelf):
    shelf.embedder = Toy()
    old, new = Entry("pin", "", "xyzzyold " * 300), Entry("pin", "", "xyzzynew")
    for entry in (old, new, Entry("other", "", "stays")):
        await shelf.memory.save("owner", entry)
        await shelf.find("xyzzyold")
    assert await shelf.memory.forget("owner", "pin", purge=True)
    assert rendering.full(new) in shelf.retracted
    assert any(text.startswith('<memory name="pin" excerpt') for text in shelf.retracted)
    assert not [p for p in shelf.home.rglob("*") if p.is_file() and b"xyzzy" in p.read_bytes()]
    assert not await shelf.memory.restore("owner", "pin")
    assert await shelf.find("stays xyzzynew") == ["other"]


async def test_only_what_changed_is_embedded_again_also_after_a_restart(shelf):
    shelf.embedder = toy = Toy()
    assert (await shelf.find("anything"), toy.seen) == ([], [])
    await shelf.save(visit="dentist on Monday", ride="a blue car")
    assert (await shelf.find("teeth"), shelf.notes) == (["visit"], [])
    await shelf.restart()
    toy.seen.clear()
    (shelf.entries / "visit.md").touch()
    (shelf.entries / "ride.md").write_text("a red car")
    assert await shelf.find("automobile") == ["ride"]
    assert toy.seen == ["ride. \na red car", "automobile"]


async def test_a_fact_deep_in_a_long_entry_is_found_and_shown(shelf):
    shelf.embedder = Toy()
    await shelf.save(diary="Rain again today. " * 400 + "The dentist is called Amara.")
    assert await shelf.find("teeth") == ["diary"]
    shown = rendering.brief((await shelf.memory.get("owner", "diary")).entry, "my dentist")
    assert "Amara" in shown and len(shown) < 1100


async def test_an_outage_falls_back_on_keywords_and_mends_itself(shelf):
    shelf.embedder = toy = Toy()
    await shelf.save(visit="dentist on Monday")
    await shelf.find("teeth")
    toy.down = True
    await shelf.save(ride="a blue car")
    assert await shelf.find("car teeth") == ["ride"]
    assert shelf.notes == ["Searched by keyword only. The toy is down."]
    toy.down = False
    assert (await shelf.find("automobile"), shelf.notes) == (["ride"], [])


async def test_vectors_of_different_models_or_sizes_are_never_mixed(shelf):
    shelf.embedder = Toy()
    await shelf.save(visit="dentist on Monday")
    await shelf.find("teeth")
    shelf.embedder = other = Toy("other")
    assert await shelf.find("teeth") == ["visit"]
    assert "visit. \ndentist on Monday" in other.seen
    other.size = 768
    assert await shelf.find("dentist") == ["visit"]
    assert "another size" in shelf.notes[0]
    assert (await shelf.find("teeth"), shelf.notes) == (["visit"], [])


@pytest.mark.parametrize("offset", [0, 0.1], ids=["spread", "crowded"])
async def test_the_floor_holds_whatever_the_model_and_spares_a_strong_keyword(shelf, offset):
    shelf.embedder = Toy(offset=offset)
    await shelf.save(visit="dentist Monday", ticket="4471 is the parcel", ride="blue car")
    assert await shelf.unasked("my teeth") == ["visit"]
    assert await shelf.unasked("track 4471") == ["ticket"]
    assert await shelf.unasked("explain volcanoes") == []
    assert await shelf.unasked("is it on?") == []


async def test_a_stalled_embedder_does_not_hold_recall_up(shelf):
    shelf.embedder = toy = Toy()
    await shelf.save(visit="dentist on Monday")
    await shelf.find("teeth")
    toy.open.clear()
    assert await shelf.unasked("the dentist", seconds=0.01) == ["visit"]
