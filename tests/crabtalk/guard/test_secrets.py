from crabtalk.guard.redacted import RedactedSpool
from crabtalk.guard.secrets import Secrets

KEY = "sk-fake-key-0123456789"


async def test_saved_output_holds_no_secret(rig):
    (rig.work / "f").write_text(f"{KEY}\n" * 9000)
    result = await rig.bash("cat f", "bypass")
    (saved,) = rig.home.output.rglob("*.txt")
    assert saved.read_text() == "[redacted]\n" * 9000
    assert "sk-" not in result


def test_a_secret_is_found_however_the_output_is_split(tmp_path):
    text = f"sk-{KEY} and sk-fake".encode()
    for cut in range(len(text)):
        spool = RedactedSpool(tmp_path, 5000, Secrets({"api_key": KEY}, {}))
        spool.write(text[:cut])
        spool.write(text[cut:])
        assert spool.finish() == "sk-[redacted] and sk-fake"


def test_which_variables_are_secret():
    environ = {
        "GOPRIVATE": "example.org/team",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "AWS_SECRET_ACCESS_KEY": "/starts+with/a+slash",
        "DATABASE_URL": "postgres://me:hunter2hunter2@db/x",
    }
    secrets = Secrets({}, environ)
    assert list(secrets.withheld_from(environ)) == ["GOPRIVATE"]
    assert secrets.redact(" ".join(environ.values())) == (
        "example.org/team 1 safe.directory [redacted] postgres://me:[redacted]@db/x"
    )


def test_only_an_end_that_may_start_a_secret_is_held_back():
    secrets = Secrets({"api_key": "ab-ab-1234"}, {})
    for passed, held in [(b"", b""), (b"ab-x", b""), (b"a ab-", b"ab-ab"), (b"", b"ab-ab-123")]:
        assert secrets.redact_piece(passed + held) == (passed, held)
    assert secrets.redact_piece(b"ab-ab-1234a") == (b"[redacted]", b"a")
