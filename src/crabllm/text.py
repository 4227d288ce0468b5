"""The one place where the bytes of a person's file, or of a page, become text."""

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
LEGACY = ("cp1252", "cp1251", "cp1254", "cp932", "euc_jp", "gb18030", "cp949")
"""Each further code page is sometimes mistaken for Windows-1252 in a file with few accents."""
REPLACEMENT = "\ufffd"


def decode(data: bytes, declared: str = "") -> str:
    """The text, without a byte order mark. A byte that fits no character becomes U+FFFD."""
    return data.decode(encoding_of(data, declared), errors="replace").removeprefix("\ufeff")


def encoding_of(data: bytes, declared: str = "") -> str:
    """The name of the codec. `declared` is the charset that the sender gave, if any."""
    if _is_mostly_utf8(data):
        return "utf-8"
    import chardet
    from chardet.registry import lookup_encoding

    stated = lookup_encoding(declared)
    legacy = (stated, "cp1252") if stated and stated not in (*UNICODE, "ascii") else LEGACY
    found = chardet.detect(
        data,
        max_bytes=len(data),
        include_encodings=(*UNICODE, *legacy),
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"  # Binary data has none.


def _is_mostly_utf8(data: bytes) -> bool:
    """chardet rules UTF-8 out at the first stray byte, whatever its options, and garbles the rest.

    It also names a code page for plain ASCII, in which an edit would then be saved.
    """
    text = data.decode(errors="replace")
    stray = text.count(REPLACEMENT) - data.count(REPLACEMENT.encode())
    beyond_ascii = len(text) - len(text.encode("ascii", errors="ignore"))
    return 2 * stray <= beyond_ascii and "\0" not in text
