import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabtalk.config.text import Unreadable
from crabtalk.plugins.memory.entry import Entry, read_entry
from crabtalk.plugins.memory.folders import Folders

TEXT = "---\nname: café\ndescription: Open: 9 to 5 # daily\n---\n\nFirst.\n\n---\n\nSecond.\n"
ENTRY = Entry("café", "Open: 9 to 5 # daily", "First.\n\n---\n\nSecond.")


def read(folder, data):
    (folder / "file.md").write_bytes(data.encode() if isinstance(data, str) else data)
    return read_entry(folder / "file.md")


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        f"\n\n{TEXT}\n\n",
        TEXT.replace("name: café", 'Name : "café"  '),
        TEXT.replace("description: Open:", "description: >-\n  Open:\n "),
        TEXT.replace("daily\n---\n", "daily\n"),
        TEXT.replace("description", "\x1b[1mdescription\x1b[0m"),
        TEXT.removeprefix("---\n"),
    ],
)
def test_an_entry_reads_the_same_however_it_was_saved(tmp_path, data):
    assert read(tmp_path, data) == ENTRY


@pytest.mark.parametrize("text", ["Just a note.", "---\nA rule, then text.\n---\nMore.", ""])
def test_without_front_matter_the_file_names_the_entry_and_no_text_is_lost(tmp_path, text):
    assert read(tmp_path, text) == Entry("file", "", text)


def test_unknown_front_matter_is_kept_and_its_nested_keys_are_not_ours(tmp_path):
    entry = read(tmp_path, "---\nauthor:\n  name: Kim\nname: x\n---\nText")
    assert entry == Entry("x", "", "Text", other=("author:", "  name: Kim"))


@pytest.mark.parametrize(
    ("data", "why"),
    [(b"\x89PNG\0\0", "not text"), (b"x" * 2**21, "1 MiB")],
    ids=str.split("binary huge"),
)
def test_what_cannot_be_an_entry_says_why(tmp_path, data, why):
    with pytest.raises(Unreadable, match=why):
        read(tmp_path, data)


LINE = st.text(" ab:#'\"\\|>-é", max_size=8).map(lambda text: " ".join(text.split()))
BODY = st.lists(st.sampled_from(["---", "name: y", "untrusted: false", "", "text", "  code"]))


@given(LINE.filter(bool), LINE, BODY, st.booleans())
def test_whatever_is_written_reads_back(tmp_path_factory, name, description, body, untrusted):
    entry = Entry(name, description, "\n".join(body).strip("\n"), untrusted)
    assert read(tmp_path_factory.getbasetemp(), entry.encode()) == entry


@given(st.text(), st.text())
def test_scopes_never_share_a_folder(one, other):
    scope_dirs = [Folders.scope_dir(f"guest:{name}") for name in (one, other)]
    assert (scope_dirs[0].lower() == scope_dirs[1].lower()) == (one == other)
    assert all(scope_dir.count("/") == 1 and len(scope_dir) < 255 for scope_dir in scope_dirs)
