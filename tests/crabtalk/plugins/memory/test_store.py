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


class World:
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
async def world(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_BACKOFF_S", 0)
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.MAX_SCAN_INTERVAL_S", 0)
    async with aclosing(World(tmp_path)) as world:
        yield world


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
async def test_keywords_find(world, content, query):
    await world.save(wanted=content, decoy="今天天气很好 nothing alike")
    assert await world.find(query) == ["wanted"]
    assert world.notes == ['Searched by keyword only. `embedding` is "off" in [system.memory].']


async def test_more_words_in_common_rank_higher_and_junk_finds_nothing(world):
    await world.save(one="red", three="red green blue", two="red green")
    assert await world.find("red green blue") == ["three", "two", "one"]
    assert [await world.find(query) for query in ("", "***", '"', "\0")] == [[]] * 4


async def test_changes_by_hand_are_seen_and_an_edit_keeps_what_it_replaced(world):
    await world.save(pet="a hamster")
    (world.entries / "work").mkdir()
    (world.entries / "work" / "desk.md").write_text("third floor")
    assert await world.find("floor") == ["desk"]
    (world.entries / "work" / "desk.md").unlink()
    (world.entries / "pet.md").write_text("a ferret")
    assert [await world.find(q) for q in ("floor", "hamster", "ferret")] == [[], [], ["pet"]]
    await world.memory.restore("owner", "pet")
    assert await world.content("pet") == "a hamster"


async def test_between_sweeps_new_files_and_stale_hits_are_still_noticed(world, monkeypatch):
    await world.save(pet="a hamster")
    await world.find("hamster")
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.MAX_SCAN_INTERVAL_S", 3600)
    monkeypatch.setattr("crabtalk.plugins.memory.indexer.SCAN_TIME_SHARE", 1e-12)
    (world.entries / "pet.md").write_text("a ferret")
    assert await world.find("hamster") == []
    (world.entries / "desk.md").write_text("third floor")
    assert await world.find("floor") == ["desk"]


async def test_a_file_that_cannot_load_is_named_and_the_rest_work(world):
    await world.save(good="fine")
    (world.entries / "photo.md").write_bytes(b"\0\1")
    (world.entries / "dangling.md").symlink_to("nowhere")
    (world.entries / "loop").symlink_to(world.entries)
    entries, notes = await world.memory.listing("owner")
    assert [stored.key for stored in entries] == ["entries/good.md"]
    assert ["dangling.md" in notes[0], "photo.md" in notes[1], len(notes)] == [True, True, 2]
    assert (await world.memory.listing("guest:x")).notes == []


@pytest.mark.parametrize("damage", ["garbage", "cut", "middle", "gone"])
async def test_a_damaged_index_rebuilds_itself(world, damage):
    world.embedder = Toy()
    await world.save(visit="dentist on Monday")
    await world.find("teeth")
    await world.restart()
    path = world.memory.database.path
    data = path.read_bytes()
    path.unlink()
    spoilt = {"garbage": b"?" * 9000, "cut": data[:9000], "middle": data[:4096].ljust(len(data))}
    if damage in spoilt:
        path.write_bytes(spoilt[damage])
    assert await world.find("teeth") == ["visit"]


async def test_scopes_are_apart_in_every_operation(world):
    world.embedder = Toy()
    await world.save(secret="dentist on Monday", private="car")
    await world.save("guest:../entries", secret="dentist on Friday")
    for scope in ("guest:../entries", "guest:other", "group:1"):
        assert await world.find("automobile car", scope) == []
        assert not await world.memory.get(scope, "private")
        assert not await world.memory.get(scope, "../../entries/private")
        assert not await world.memory.forget(scope, "private", purge=True)
    assert await world.memory.forget("guest:../entries", "secret")
    assert not await world.memory.restore("owner", "secret")
    assert await world.content("secret") == "dentist on Monday"


async def test_names_that_share_a_slug_do_not_overwrite_each_other(world):
    await world.save(**{"C notes": "1", "C++ notes": "2", "c_NOTES": "3", "../../x": "4", "!": "5"})
    assert [await world.content(name) for name in ("c-notes", "C++ notes")] == ["3", "2"]
    files = {path.name for path in world.entries.iterdir()}
    assert files == {"c-notes.md", "c-notes-2.md", "x.md", "entry.md"}


async def test_every_rewrite_can_be_restored_and_so_can_a_restore(world):
    for content in ("one", "two", "two", "three"):
        await world.save(n=content)
    assert list(await world.memory.versions("owner", "n")) == [1, 2]
    await world.memory.restore("owner", "n", 1)
    assert (await world.content("n"), await world.find("three")) == ("one", [])
    await world.memory.restore("owner", "n")
    assert await world.content("n") == "three"


async def test_a_forgotten_file_comes_back_where_and_as_it_was(world):
    path = world.entries / "work" / "My Notes (1).md"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbfthird floor\r\n")
    assert await world.memory.forget("owner", "my notes (1)")
    assert not path.exists() and not await world.memory.forget("owner", "my notes (1)")
    await world.memory.restore("owner", "my notes (1)")
    assert path.read_bytes() == b"\xef\xbb\xbfthird floor\r\n"


async def test_purge_retracts_every_version_and_leaves_no_trace_on_disk(world):
    world.embedder = Toy()
    old, new = Entry("pin", "", "xyzzyold " * 300), Entry("pin", "", "xyzzynew")
    for entry in (old, new, Entry("other", "", "stays")):
        await world.memory.save("owner", entry)
        await world.find("xyzzyold")
    assert await world.memory.forget("owner", "pin", purge=True)
    assert rendering.full(new) in world.retracted
    assert any(text.startswith('<memory name="pin" excerpt') for text in world.retracted)
    assert not [p for p in world.home.rglob("*") if p.is_file() and b"xyzzy" in p.read_bytes()]
    assert not await world.memory.restore("owner", "pin")
    assert await world.find("stays xyzzynew") == ["other"]


async def test_only_what_changed_is_embedded_again_also_after_a_restart(world):
    world.embedder = toy = Toy()
    assert (await world.find("anything"), toy.seen) == ([], [])
    await world.save(visit="dentist on Monday", ride="a blue car")
    assert (await world.find("teeth"), world.notes) == (["visit"], [])
    await world.restart()
    toy.seen.clear()
    (world.entries / "visit.md").touch()
    (world.entries / "ride.md").write_text("a red car")
    assert await world.find("automobile") == ["ride"]
    assert toy.seen == ["ride. \na red car", "automobile"]


async def test_a_fact_deep_in_a_long_entry_is_found_and_shown(world):
    world.embedder = Toy()
    await world.save(diary="Rain again today. " * 400 + "The dentist is called Amara.")
    assert await world.find("teeth") == ["diary"]
    shown = rendering.brief((await world.memory.get("owner", "diary")).entry, "my dentist")
    assert "Amara" in shown and len(shown) < 1100


async def test_an_embedder_is_taken_to_be_asleep_only_after_a_pause(world, monkeypatch):
    world.embedder = Toy()
    assert world.memory.vector_index.may_be_asleep
    await world.save(visit="dentist on Monday")
    await world.find("teeth")
    assert not world.memory.vector_index.may_be_asleep
    monkeypatch.setattr("crabtalk.index.vector_index.ASLEEP_AFTER_S", 0)
    assert world.memory.vector_index.may_be_asleep


async def test_an_outage_falls_back_on_keywords_and_mends_itself(world):
    world.embedder = toy = Toy()
    await world.save(visit="dentist on Monday")
    await world.find("teeth")
    toy.down = True
    await world.save(ride="a blue car")
    assert await world.find("car teeth") == ["ride"]
    assert world.notes == ["Searched by keyword only. The toy is down."]
    toy.down = False
    assert (await world.find("automobile"), world.notes) == (["ride"], [])


async def test_vectors_of_different_models_or_sizes_are_never_mixed(world):
    world.embedder = Toy()
    await world.save(visit="dentist on Monday")
    await world.find("teeth")
    world.embedder = other = Toy("other")
    assert await world.find("teeth") == ["visit"]
    assert "visit. \ndentist on Monday" in other.seen
    other.size = 768
    assert await world.find("dentist") == ["visit"]
    assert "another size" in world.notes[0]
    assert (await world.find("teeth"), world.notes) == (["visit"], [])


@pytest.mark.parametrize("offset", [0, 0.1], ids=["spread", "crowded"])
async def test_the_floor_holds_whatever_the_model_and_spares_a_strong_keyword(world, offset):
    world.embedder = Toy(offset=offset)
    await world.save(visit="dentist Monday", ticket="4471 is the parcel", ride="blue car")
    assert await world.unasked("my teeth") == ["visit"]
    assert await world.unasked("track 4471") == ["ticket"]
    assert await world.unasked("explain volcanoes") == []
    assert await world.unasked("is it on?") == []


async def test_a_stalled_embedder_does_not_hold_recall_up(world):
    world.embedder = toy = Toy()
    await world.save(visit="dentist on Monday")
    await world.find("teeth")
    toy.open.clear()
    assert await world.unasked("the dentist", seconds=0.01) == ["visit"]
