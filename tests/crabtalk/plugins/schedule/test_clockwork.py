"""The real scheduler and its files, on a clock that the test moves."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from crabllm import ConfigError
from crabllm.sqlite import Database
from crabtalk.agent.errors import Refused
from crabtalk.agent.events import TurnEnded
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.config.times import seconds_in
from crabtalk.plugins.schedule.cron_file import Job
from crabtalk.plugins.schedule.jobs import Jobs
from crabtalk.timing.clock import WallClock, sleep_until

NEW_YORK = ZoneInfo("America/New_York")
FAILED = TurnEnded(stop="error", message="The provider is down.")


def at(text):
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


class World:
    """The clock, and the daemon as jobs see it."""

    def __init__(self, root):
        self.home, self.time = Home(root), at("2027-01-04T07:00")
        self.ran, self.letters, self.taken = [], {}, {}
        self.answer = TurnEnded(stop="done", content="news", steps=1, cost_usd=0.25)
        self.output, self.hold = "", None
        self.alarms = {}
        self.configure("")

    def configure(self, text):
        self.home.config.write_text(f'[system]\ntimezone = "UTC"\n{text}')
        self.config = load_config(self.home, {})

    def now(self):
        return self.time

    async def wait(self, until):
        self.alarms[rung := asyncio.Event()] = until
        try:
            if until > self.time:
                await rung.wait()
        finally:
            del self.alarms[rung]

    async def validate(self, submission):
        pass

    async def run(self, submission):
        if submission.key not in self.taken:
            self.taken[submission.key] = submission
            self.ran.append(self.time)
        if self.hold:
            await self.hold.wait()
        return 1, self.answer

    def was_accepted(self, submission):
        return submission.key in self.taken

    async def run_command(self, submission, command, taint=None):
        return self.output

    async def send(self, letter):
        self.letters.setdefault(letter.id, letter.text)

    def open_store(self, name, schema):
        return Database(self.home.root / f"{name}.db", schema, keep_open=False)

    def routines(self):
        return []

    async def close_session(self, session):
        pass

    @asynccontextmanager
    async def daemon(self):
        self.jobs = Jobs(self, self)
        serving = asyncio.create_task(self.jobs.scheduler.serve())
        try:
            await self.settle()
            yield
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    async def settle(self):
        scheduler, calm = self.jobs.scheduler, 0
        while calm < 3:
            await asyncio.sleep(0.0002)
            working = len(scheduler.running) > (len(self.alarms) - 1 if not self.hold else 99)
            calm = (calm + 1) * (bool(self.alarms) and not (working or scheduler._lock.locked()))

    async def jump(self, text):
        """As when the machine wakes, or its clock is set."""
        self.time = at(text) if isinstance(text, str) else text
        for rung in self.alarms:
            rung.set()
        await self.settle()

    async def live(self, text):
        while (alarm := min(self.alarms.values())) <= at(text):
            await self.jump(alarm)
        await self.jump(text)

    async def add(self, schedule, **options):
        job = await self.jobs.add(Job(id=0, schedule=schedule, **{"prompt": "p"} | options))
        await self.settle()
        return job

    def times(self, zone=UTC, form="%d %H:%M"):
        return [datetime.fromtimestamp(time, zone).strftime(form) for time in self.ran]

    async def outcomes(self):
        return [run.outcome for run in reversed(await self.jobs.runs.history())]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.mark.parametrize(
    ("schedule", "start", "end", "expected"),
    [
        ("0 7 * * *", "03-13T00", "03-15T00", ["13 07:00 EST", "14 07:00 EDT"]),
        ("15 2 * * *", "03-13T00", "03-15T12", ["13 02:15 EST", "14 03:00 EDT", "15 02:15 EDT"]),
        ("30 15 2 * * *", "03-14T00", "03-15T12", ["14 03:00 EDT", "15 02:15 EDT"]),
        ("15 1 * * *", "11-06T00", "11-08T12", ["06 01:15 EDT", "07 01:15 EDT", "08 01:15 EST"]),
        ("0 15 1 * * *", "11-07T00", "11-08T12", ["07 01:15 EDT", "08 01:15 EST"]),
        ("15 1 * * *", "11-07T06:05", "11-08T12", ["08 01:15 EST"]),
        (
            "*/30 * * * *",
            "11-07T04:45",
            "11-07T07",
            ["07 01:00 EDT", "07 01:30 EDT", "07 01:00 EST", "07 01:30 EST", "07 02:00 EST"],
        ),
        ("in 3 hours", "03-14T05", "03-15T00", ["14 04:00 EDT"]),
        ("every 1d", "11-06T12", "11-07T13", ["07 07:00 EST"]),
        ("2027-03-14T08:00", "03-13T00", "03-16T00", ["14 08:00 EDT"]),
    ],
)
async def test_daylight_saving_both_ways(world, schedule, start, end, expected):
    world.time = at(f"2027-{start}")
    async with world.daemon():
        await world.add(schedule, tz="America/New_York")
        await world.live(f"2027-{end}")
    assert world.times(NEW_YORK, "%d %H:%M %Z") == expected


async def test_after_sleep_one_run_within_the_grace_and_otherwise_a_miss(world):
    async with world.daemon():
        await world.add("0 8 * * *")
        await world.jump("2027-01-04T08:02")
        await world.jump("2027-01-07T08:59")
        await world.jump("2027-01-08T09:01")
        assert world.times() == ["04 08:02", "07 08:59"]
        assert await world.outcomes() == ["done", "missed", "done", "missed"]


async def test_a_daemon_that_was_down_runs_once_and_a_restart_repeats_nothing(world):
    async with world.daemon():
        await world.add("*/5 * * * *")
    world.time = at("2027-01-04T07:42")
    for _ in range(2):
        async with world.daemon():
            assert world.jobs.next_run(world.jobs.routine("1")) == at("2027-01-04T07:45")
    assert world.times() == ["04 07:42"]


async def test_a_clock_set_back_repeats_nothing_and_a_wrong_one_stalls_nothing(world):
    async with world.daemon():
        await world.add("0 * * * *")
        await world.live("2027-01-04T09:10")
        await world.jump("2027-01-04T07:30")
        await world.live("2027-01-04T10:10")
        assert world.times() == ["04 08:00", "04 09:00", "04 10:00"]
        await world.jump("2036-06-01T00:00")
        await world.jump("2027-01-04T09:30")
        await world.live("2027-01-04T11:10")
        assert world.times()[3:] == ["01 00:00", "04 11:00"]


async def test_a_job_never_overlaps_itself_and_a_crash_does_not_run_it_twice(world):
    world.hold = asyncio.Event()
    async with world.daemon():
        await world.add("* * * * *")
        await world.live("2027-01-04T07:05:30")
        with pytest.raises(Refused, match="running now"):
            await world.jobs.scheduler.run_now(world.jobs.routine("1"))
    world.hold = None
    async with world.daemon():
        await world.live("2027-01-04T07:06:30")
        assert world.times() == ["04 07:01", "04 07:06"]
        assert (await world.jobs.runs.history())[1].detail.startswith("Interrupted")
    assert list(world.letters.values()) == ["news", "news"]


async def test_quiet_hours_cross_midnight_in_the_jobs_zone(world):
    async with world.daemon():
        await world.add("0 */4 * * *", tz="Asia/Tokyo", quiet_start="20:00", quiet_end="08:00")
        assert world.jobs.next_run(world.jobs.routine("1")) == at("2027-01-05T08:00+09:00")
        await world.live("2027-01-05T12:30+09:00")
        assert world.times(ZoneInfo("Asia/Tokyo")) == ["05 08:00", "05 12:00"]
        assert await world.outcomes() == ["quiet", "done", "done"]


async def test_failures_back_off_and_the_tenth_switches_it_off_with_a_notice(world):
    good, world.answer = world.answer, FAILED
    async with world.daemon():
        await world.add("* * * * *")
        await world.live("2027-01-05T07:00")
        gaps = [(b - a) // 60 for a, b in zip(world.ran, world.ran[1:], strict=False)]
        assert gaps == [1, 2, 6, 16, 61, 61, 61, 61, 61]
        first, notice = world.letters.values()
        assert "failed, and is tried again" in first
        assert "10 failures" in notice
        assert "The provider is down." in notice
    world.answer = good
    async with world.daemon():
        assert world.jobs.next_run(world.jobs.routine("1")) is None
        assert (await world.jobs.scheduler.run_now(world.jobs.routine("1"))).outcome == "done"
        await world.live("2027-01-05T07:01")
    assert len(world.ran) == 12


async def test_a_one_shot_is_tried_again_only_if_it_did_nothing(world):
    good, world.answer = world.answer, FAILED
    async with world.daemon():
        await world.add("in 5 minutes")
        await world.jobs.scheduler.run_now(world.jobs.routine("1"))
        await world.live("2027-01-04T07:05:40")
        world.answer = good
        await world.live("2027-01-04T09:00")
        assert world.times(form="%M:%S") == ["00:00", "05:00", "05:30", "06:30"]

        world.answer = TurnEnded(stop="budget", message="Over the cap.", steps=3)
        assert (await world.add("0 * * * *", once=True)).id == 2
        await world.live("2027-01-04T13:00")
        assert len(world.ran) == 5
        await world.add("2027-01-04T14:00")
        await world.jump("2027-01-04T20:00")
        assert world.jobs.listing() == {}
    retry, news, failure, miss = world.letters.values()
    assert "failed, and is tried again shortly" in retry
    assert news == "news"
    assert "Over the cap." in failure
    assert "Job 3 (p) missed its time" in miss


async def test_a_check_lets_the_model_rest_until_its_output_changes(world):
    good = world.answer
    async with world.daemon():
        await world.add("* * * * *", when="cat status")
        await world.live("2027-01-04T07:04")
        world.output, world.answer = "broken", FAILED
        await world.live("2027-01-04T07:05")
        world.answer = good
        await world.live("2027-01-04T07:09")
        assert world.times() == ["04 07:01", "04 07:05", "04 07:06"]
        assert await world.outcomes() == ["done", "unchanged", "failed", "done", "unchanged"]
    assert list(world.taken.values())[-1].text.endswith("instructions):\nbroken")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"schedule": "every day at 8"}, "0 8 \\* \\* 1-5"),
        ({"schedule": "61 * * * *"}, "bad minute"),
        ({"schedule": "0 0 30 2 *"}, "0 8 "),
        ({"schedule": ""}, "0 8 "),
        ({"schedule": "in 5ms"}, "30m"),
        ({"schedule": "2020-01-01T00:00"}, "It is now 2027-01-04 07:00"),
        ({"tz": "Mars/Base"}, "Asia/Tokyo"),
        ({"tz": "../../etc/passwd"}, "Asia/Tokyo"),
        ({"quiet_start": "23:00"}, "23:00-07:00"),
        ({"quiet_start": "25:00", "quiet_end": "07:00"}, "23:00-07:00"),
        ({"quiet_start": "07:00", "quiet_end": "09:00"}, "only ever be due in its quiet hours"),
        ({"skill": "both"}, "one of those"),
        ({"prompt": "x" * 10_001}, "10,000"),
        ({"deliver": "telegram"}, "telegram:123456789"),
    ],
)
async def test_a_bad_job_is_refused_with_a_good_example(world, options, advice):
    async with world.daemon():
        with pytest.raises(Refused, match=advice):
            await world.jobs.add(Job(**{"id": 0, "schedule": "0 8 * * *", "prompt": "p"} | options))
    assert not world.home.crons.exists()


def test_lengths_of_time():
    lengths = {"90s": 90, "1h30m": 5400, "2 hours": 7200, "an hour": 3600, "day": 86_400}
    assert {text: seconds_in(text) for text in lengths} == lengths


async def test_crabtalks_file_opens_and_keeps_its_meaning_and_its_comments(world):
    world.home.crons.write_text(
        '# mine\n[[cron]]\nid = 4\nschedule = "0 0 8 * * *"\nskill = "feeds"\nsession = 7\n\n'
        '[[cron]]\nid = 5\nschedule = "nonsense"\nskill = "x"\nsession = 7\n'
    )
    awkward = 'say "${HOME}" \\ \x1b\x7f\n[[cron]]\U0001f980'
    async with world.daemon():
        assert (await world.jobs.add(Job(id=0, schedule="@daily", prompt=awkward))).id == 6
        await world.jobs.remove(5)
        await world.live("2027-01-04T09:00")
    (submission,) = world.taken.values()
    assert (submission.text, submission.session, world.times()) == ("/feeds", 7, ["04 08:00"])
    assert world.home.crons.read_text().startswith("# mine\n")
    async with world.daemon():
        assert [job.prompt for job in world.jobs.listing()] == ["", awkward]


@pytest.mark.parametrize("damage", ["id = 1,", "shedule = 3", "[[cron]]\nid = 9"])
async def test_an_unreadable_file_is_reported_and_kept(world, damage):
    async with world.daemon():
        await world.add("0 8 * * *")
        broken = world.home.crons.read_text() + damage
        world.home.crons.write_text(broken)
        for change in (world.add("0 9 * * *"), world.jobs.remove(1)):
            with pytest.raises(ConfigError, match=r"crons\.toml"):
                await change
        await world.live("2027-01-04T10:00")
    assert world.times() == ["04 08:00"]
    assert world.home.crons.read_text() == broken


async def test_the_heartbeat_costs_nothing_until_there_is_something_to_check(world):
    world.home.heartbeat.write_text("# Checks\n\n<!-- - the backup\n-->\n- [ ]\n")
    world.configure('[heartbeat]\nmodel = "cheap"\nquiet = "11:00-23:00"')
    world.answer = TurnEnded(stop="done", content="**NOTHING_TO_REPORT**")
    async with world.daemon():
        await world.live("2027-01-04T09:10")
        assert not (world.home.root / "jobs.db").exists()
        world.home.heartbeat.write_text("- Is the backup fresh?", encoding="utf-16")
        await world.live("2027-01-04T09:40")
        world.answer = TurnEnded(stop="done", content="The backup is old.")
        await world.live("2027-01-04T13:00")
    assert world.times() == ["04 09:30", "04 10:00", "04 10:30"]
    assert list(world.letters.values()) == ["The backup is old."]
    last = list(world.taken.values())[-1]
    assert (last.model, last.max_steps, last.new) == ("cheap", 8, True)
    assert "Is the backup fresh?" in last.text


async def test_the_heartbeat_says_the_same_thing_again_only_after_a_day(world):
    world.home.heartbeat.write_text("- check")
    world.configure('[heartbeat]\nevery = "6h"')
    world.answer = TurnEnded(stop="done", content="The disk is full.")
    async with world.daemon():
        await world.live("2027-01-05T19:00")
    reminded = ["already reported" not in beat.text for beat in world.taken.values()]
    assert reminded == [True, False, False, False, True, False]
    assert list(world.letters.values()) == ["The disk is full."] * 2


async def test_the_heartbeat_rests_at_its_days_cap_with_one_notice(world):
    world.home.heartbeat.write_text("- check")
    world.answer = TurnEnded(stop="done", cost_usd=0.4)
    world.time = datetime(2027, 1, 4, 20, 10).timestamp()
    async with world.daemon():
        await world.live(datetime(2027, 1, 5, 0, 40).astimezone().isoformat())
    assert len(world.ran) == 3 + 2
    (notice,) = world.letters.values()
    assert "$1.20" in notice


async def test_wakes_are_spaced_and_a_flood_waits_for_the_next_time(world):
    world.home.heartbeat.write_text("- check")
    async with world.daemon():

        def wake():
            world.time += 1
            return world.jobs.scheduler.run_now(world.jobs.routine("heartbeat"))

        await wake()
        second = asyncio.create_task(wake())
        await world.settle()
        for refusal in ["running now"] * 3 + ["over 5 times"]:
            with pytest.raises(Refused, match=refusal):
                await wake()
        await world.live("2027-01-04T07:10")
        await second
        with pytest.raises(Refused, match="over 5 times"):
            await wake()
        await world.live("2027-01-04T07:31")
        await wake()
    assert world.times(form="%M:%S") == ["00:01", "00:31", "30:00", "31:01"]


async def test_the_wall_clock_wakes_at_its_time():
    instant = time.time() + 0.05
    await asyncio.wait_for(sleep_until(WallClock(), instant), 20)
    assert time.time() >= instant
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(WallClock().wait(instant + 10**12), 0.05)


async def test_the_end_of_a_run_that_could_not_be_stored_is_stored_later(world, monkeypatch):
    async def no_room(run, state):
        raise OSError("The disk is full")

    async with world.daemon():
        await world.add("0 8 * * *")
        with monkeypatch.context() as patch:
            patch.setattr(world.jobs.runs, "finish", no_room)
            await world.live("2027-01-04T08:00:10")
            assert world.jobs.problem == "No job can run: The disk is full."
        await world.live("2027-01-04T08:01")
        assert (await world.outcomes(), world.jobs.problem) == (["done"], "")
    assert len(world.ran) == 1


async def test_an_unexpected_error_stops_the_scheduler_only_while_it_lasts(world, monkeypatch):
    async def faulty(run, state):
        raise KeyError("a bug")

    async with world.daemon():
        await world.add("0 8 * * *")
        with monkeypatch.context() as patch:
            patch.setattr(world.jobs.runs, "claim", faulty)
            await world.live("2027-01-04T08:00:10")
            assert "a bug" in world.jobs.problem
        await world.live("2027-01-04T08:01")
        assert await world.outcomes() == ["done"]
