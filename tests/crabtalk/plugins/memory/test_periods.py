"""Dates in a search of past conversations."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest

from crabtalk.plugins.memory.periods import period_in
from tests.crabtalk.plugins.memory.test_daemon import listed
from tests.fakes.provider import use

TUESDAY = date(2026, 1, 13)


@pytest.mark.parametrize(
    ("phrase", "first", "last"),
    [
        ("last Tuesday", "2026-01-06", "2026-01-06"),
        ("Tuesday", "2026-01-13", "2026-01-13"),
        ("LAST  friday", "2026-01-09", "2026-01-09"),
        ("Monday last week", "2026-01-05", "2026-01-05"),
        ("in March", "2025-03-01", "2025-03-31"),
        ("in January", "2026-01-01", "2026-01-31"),
        ("last January", "2025-01-01", "2025-01-31"),
        ("Feb 2024", "2024-02-01", "2024-02-29"),
        ("March 4th", "2025-03-04", "2025-03-04"),
        ("4 March 2023", "2023-03-04", "2023-03-04"),
        ("2025-06-01", "2025-06-01", "2025-06-01"),
        ("in 2024", "2024-01-01", "2024-12-31"),
        ("yesterday", "2026-01-12", "2026-01-12"),
        ("the day before yesterday", "2026-01-11", "2026-01-11"),
        ("this morning", "2026-01-13", "2026-01-13"),
        ("last week", "2026-01-05", "2026-01-11"),
        ("last weekend", "2026-01-10", "2026-01-11"),
        ("last month", "2025-12-01", "2025-12-31"),
        ("two months ago", "2025-11-01", "2025-11-30"),
        ("the last 10 days", "2026-01-03", "2026-01-13"),
        ("the past week", "2026-01-06", "2026-01-13"),
        ("since December", "2025-12-01", "2026-01-13"),
        ("after last Friday", "2026-01-10", "2026-01-13"),
        ("before 2025", "0001-01-01", "2024-12-31"),
    ],
)
def test_a_phrase_names_its_days(phrase, first, last):
    period = period_in(f"kayak {phrase}?", TUESDAY)
    assert (str(period.first), str(period.last)) == (first, last)
    assert period.rest.split() == ["kayak", "?"]


@pytest.mark.parametrize(
    "query", ["we may march", "port 8080", "April's cat", "31 February", "next Friday", "in mayo"]
)
def test_other_words_name_none(query):
    assert period_in(query, TUESDAY) is None


def said(rig, number, at, *texts):
    lines = [{"agent": "crab", "created_by": "user", "created_at": at}]
    lines += [{"role": "user", "content": text} for text in texts]
    path = rig.home.sessions / f"crab_user_{number}.jsonl"
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def test_the_days_narrow_a_search_in_the_owners_time_zone(rig):
    rig.home.config.write_text(f'[system]\ntimezone = "Asia/Tokyo"\n{rig.home.config.read_text()}')
    said(rig, 1, "2024-02-29T20:00:00Z", "Long ago I left the kayak in bay nine.", "Tea, please.")
    said(rig, 2, "2024-03-31T20:00:00Z", *["kayak kayak"] * 100)
    said(rig, 3, "2024-01-05T12:00:00Z", "The kayak race is in March 2024.", "A canoe!")

    def found(query):
        return [(m["session"], m["date"]) for m in listed(rig, "sessions", "search", query)]

    assert found("kayak in March 2024") == [(1, "2024-03-01"), (3, "2024-01-05")]
    assert found("what did we talk about on 1 March 2024?") == [(1, "2024-03-01")] * 2
    assert (3, "2024-01-05") in found("canoe on 2024-03-01")
    assert found("2023-03-01") == []


async def test_the_model_can_ask_for_a_weekday_and_a_guest_gets_nothing(rig, fake):
    then = datetime.now(UTC).astimezone() - timedelta(3)
    said(rig, 1, then.isoformat(), "The kayak is in bay nine.")
    said(rig, 2, (then - timedelta(7)).isoformat(), "The kayak is in the shed.")
    search = use("call_tool", name="search_sessions", arguments={"query": f"last {then:%A}"})
    fake.script(search, "ok", search, "ok")
    await rig.send("look it up")
    assert "bay nine" in rig.results()[0] and "shed" not in rig.results()[0]
    await rig.client(sender="tg:5").send("and for me?", cwd=rig.work)
    assert "kayak" not in rig.results()[0]
