import gzip
import io

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from crabllm.text import decode
from crabtalk.plugins.web import download
from crabtalk.plugins.web.addresses import FetchPolicy, is_public
from crabtalk.plugins.web.extract import Unreadable, text_of
from crabtalk.plugins.web.pages import PageReader, paginate
from crabtalk.sdk import ToolError
from tests.fakes.site import STALL, Site

ARTICLE = f"""<html><head><title>Tides</title><script>track()</script></head><body>
<nav><a href="/login">Log in</a></nav><article><h2>Why they turn</h2>
<p>{"The moon pulls the sea towards it. " * 20}See <a href="tables">the tables</a>.</p>
<ul><li>Spring tides</li><li>Neap tides</li></ul></article><footer>Cookies</footer></body></html>"""


async def fetch(site, url, **policy):
    return await PageReader().read(url, 1, FetchPolicy((site.host,), **policy), 30_000)


def test_the_address_check():
    private = """127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.9 100.64.0.1 0.0.0.0 224.0.0.1
    255.255.255.255 192.0.0.9 :: ::1 fe80::1%lo fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1
    64:ff9b::a00:1 2002:a00:1::"""
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))
    assert not FetchPolicy().admits("mixed.example", 80, ["93.184.216.34", "10.0.0.1"])
    office = FetchPolicy(("10.0.0.0/8", "wiki:8080"))
    assert office.admits("a.example", 80, ["10.0.0.1"])
    assert office.admits("wiki", 8080, ["192.168.1.1"])
    assert not office.admits("wiki", 80, ["192.168.1.1"])


async def test_loopback_is_refused_by_any_name_and_after_a_redirect(site):
    with Site() as inner:
        secret = inner.put("/", "secret")
        names = ("localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]")
        spelt = [f"http://{name}:{inner.server_port}/" for name in names]
        for url in (secret, *spelt, site.put("/r", status=302, Location=secret)):
            with pytest.raises(ToolError, match="private"):
                await fetch(site, url)
        assert inner.asked == []


async def test_the_checked_address_is_the_one_that_is_used(site, monkeypatch):
    answers = [["127.0.0.1"]]

    async def look_up(host):
        return answers.pop()

    monkeypatch.setattr(download, "look_up", look_up)
    site.put("/", "here")
    got = await download.download(
        f"http://a.invalid:{site.server_port}/", FetchPolicy(("127.0.0.0/8",))
    )
    assert got.body == b"here"


async def test_a_redirect_does_not_get_round_a_rule(site):
    url = site.put("/r", status=301, Location="/admin")
    assert "rule" in await fetch(site, url, rules=("web_fetch(*/admin)",))
    other_spelling = f"HTTP://me@{site.host}/x/../admin"
    assert "rule" in await fetch(site, other_spelling, rules=(f"web_fetch(http://{site.host}/*)",))
    assert site.asked == ["/r"]


async def test_a_page_becomes_markdown_with_whole_links(site):
    page = site.put("/sea/tides", ARTICLE)
    text = await fetch(site, site.put("/old", status=301, Location=page))
    for kept in (page, "# Tides", "## Why they turn", "- Neap tides", f"{site.host}/sea/tables)"):
        assert kept in text
    assert not any(noise in text for noise in ("track()", "Log in", "Cookies"))


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        (
            "<main><h2><a href=#a>Use</a></h2><figure><pre>if a_b:\n\n\n    c * d</pre></figure>",
            "## Use\n\n```\nif a_b:\n\n\n    c * d\n```",
        ),
        ("<nav>Menu</nav><ul><li><a href=b>B</a></ul>", "- [B](https://a.example/b)"),
        ("<table><tr><th>A<tr><td>1</table><p hidden>x", "| A |\n| --- |\n| 1 |"),
        ("<meta http-equiv=Refresh content='0; URL=/b'>", "It leads on to https://a.example/b"),
    ],
    ids=range(4),
)
def test_code_links_and_tables_survive(html, markdown):
    assert text_of(html.encode(), "https://a.example/", "text/html", "") == markdown


def test_a_page_that_marks_no_content_has_it_guessed():
    soup = ARTICLE.replace("<nav>", "<div class=menu>").replace("nav>", "div>")
    text = text_of(soup.replace("article>", "div>").encode(), "https://a.example/", "text/html", "")
    assert ("The moon pulls" in text, "Log in" in text) == (True, False)


async def test_pages_continue_one_download(site):
    lines = [f"line {number}" for number in range(300)]
    url = site.put("/", "\n".join(lines), "text/plain")
    pages = PageReader()
    policy = FetchPolicy((site.host,))
    read = [await pages.read(url, number, policy, 1300) for number in (1, 2, 3)]
    assert read[0].endswith("[Page 1 of 3. Pass page=2 for the next.]")
    assert [line for page in read for line in page.splitlines()[:-1] if line] == lines
    assert site.asked == ["/"]
    with pytest.raises(ToolError, match="the last is 3"):
        await pages.read(url, 4, policy, 1300)


@given(st.text("a \n"), st.integers(2, 20))
def test_paging_loses_nothing(text, size):
    pages = paginate(text, size)
    assert "".join(pages) == text
    assert max(map(len, pages)) <= size


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("“café” €5", "cp1252", "iso-8859-1"),
        ("café", "utf-8", "iso-8859-1"),
        ("café", "utf-16", ""),
        ('<meta charset="shift_jis">潮の満ち引き①', "cp932", ""),
        ('<meta charset="windows-1251">Прилив', "cp1251", "utf-8"),
        ("Приливы и отливы вызваны притяжением Луны и Солнца.", "cp1251", "nonsense"),
        ("Le café était déjà fermé à cette heure-là, après la marée.", "cp1252", ""),
    ],
)
def test_charsets(text, encoding, label):
    assert decode(text.encode(encoding), label) == text


def pdf(content):
    def table(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, stream, file = pypdf.PdfWriter(), DecodedStreamObject(), io.BytesIO()
    page = writer.add_blank_page(200, 200)
    font = table(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page[NameObject("/Resources")] = table(Font=table(F=font))
    stream.set_data(content)
    page.replace_contents(stream)
    writer.write(file)
    return file.getvalue()


async def test_a_pdf_is_read_whatever_it_is_called(site):
    url = site.put("/", pdf(b"BT /F 12 Tf (High water) Tj ET"), "application/octet-stream")
    assert await fetch(site, url) == "## PDF page 1\n\nHigh water"
    with pytest.raises(ToolError, match="damaged"):
        await fetch(site, site.put("/", b"%PDF-1.7 and no more"))


@pytest.mark.parametrize(
    ("body", "kind", "why"),
    [
        (pdf(b""), "application/pdf", "a scan"),
        (b"\x89PNG", "image/png", "not text"),
        (b"PK\x03\x04\0\0", "application/zip", "not text"),
        (b"<div id=app></div><script>go()</script>", "text/html", "JavaScript"),
    ],
    ids=range(4),
)
def test_what_has_no_text_says_so(body, kind, why):
    with pytest.raises(Unreadable, match=why):
        text_of(body, "https://a.example/", kind, "")


async def test_size_time_and_redirects_are_bounded(site):
    huge = site.put(
        "/z", gzip.compress(b"a " * (20 << 20), 1), "text/plain", Content_Encoding="gzip"
    )
    assert "over 20 MiB" in await fetch(site, huge)
    for url, why in (
        (site.put("/s", STALL), "in 0.5 s"),
        (site.put("/l", status=302, Location="/l"), "more than 10"),
        (site.put("/f", status=302, Location="file:///absent"), "not an http"),
        ("file:///absent", "not an http"),
        (f"http://{site.host}/absent", "HTTP 404"),
    ):
        with pytest.raises(ToolError, match=why):
            await fetch(site, url, seconds=0.5 if url.endswith("/s") else 30)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (
            "/a%2Fb/%7Eme?sig=a%2Bb%3D&to=%2f%3A&x=a+b&y[]=|#top",
            "/a%2Fb/%7Eme?sig=a%2Bb%3D&to=%2f%3A&x=a+b&y[]=|",
        ),
        ("/x/../é f/./?q=a b&off=50%", "/%C3%A9%20f/?q=a%20b&off=50%"),
    ],
)
async def test_the_address_is_sent_as_it_was_given(site, given, sent):
    site.put(sent.partition("?")[0], "here", "text/plain")
    await fetch(site, f"http://{site.host}{given}")
    await fetch(site, site.put("/moved", status=302, Location=sent))
    assert site.asked == [sent, "/moved", sent]


async def test_an_escape_does_not_get_round_a_rule(site):
    rules = (f"web_fetch(http://{site.host}/admin*)",)
    for path in ("/%61dmin", "/x/%2E%2E/admin"):
        assert "permission rule" in await fetch(site, f"http://{site.host}{path}", rules=rules)
    assert site.asked == []


def test_a_page_is_read_as_a_browser_would_assemble_it():
    page = """<html><head><meta charset="iso-8859-2"></head><body><main><h1>Łódź</h1>
    <!--$?--><template id="B:0"></template><p>Loading...</p><!--/$--><p>After.</p>
    <h2><button>Why?</button></h2><p hidden="until-found">Because.</p><p hidden>Never.</p>
    </main></body></html>
    <div hidden id="S:0"><p>High water <template id="P:1"></template></p></div>
    <div hidden id="S:1">at six.</div><script>$RS("S:1","P:1");$RC("B:0","S:0")</script>
    <div hidden id="S:9">Unplaced.</div>"""
    text = text_of(page.encode("iso-8859-2"), "http://a.example/", "text/html", "")
    assert text == "# Łódź\n\nHigh water at six.\n\nAfter.\n\n## Why?\n\nBecause."
