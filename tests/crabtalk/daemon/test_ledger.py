"""The day's account after a crash, when its file is damaged, and when another process spends."""

import json
import socket

import pytest

from crabtalk.client import DaemonError
from crabtalk.protocol import pb
from tests.crabllm.team import eventually
from tests.fakes.provider import Gate, Say

CAP = "[limits]\nday_usd = 1"


async def spent(rig):
    rows = (await rig.client().usage()).rows
    return sum(row.cost_usd for row in rows), sum(row.crashed_usd for row in rows)


async def reserve(rig, **fields):
    wanted = {"model": "m", "job": "test", "usd": 5, "tokens": 1000, "seconds": 600} | fields
    reply = await rig.client().request(reserve_spending=pb.ReserveSpendingMsg(**wanted))
    return reply.spending_grant


def test_what_a_crash_cost_is_the_same_in_the_refusal_and_in_usage(rig, fake):
    rig.configure(CAP)
    gates = [Gate(), Gate()]
    fake.script(*(Say("Some words.", gate=gate) for gate in gates))
    with rig.spawn("run", "hi") as first:
        assert gates[0].reached.wait(30)
        first.kill()
    rig.kill_daemon()
    rig.cli("usage")
    assert gates[1].reached.wait(30)
    rig.kill_daemon()
    for gate in gates:
        gate.opened.set()

    refusal = rig.run_json("again")[1]
    assert refusal["stop"] == "budget"
    assert "$1.00 spent ($1.00 of it an estimate for calls cut off by a crash)" in str(refusal)
    shown = rig.cli("usage").stdout
    assert "$1.0000 in 30 days" in shown and "$1.0000 of that is an estimate" in shown
    (row,) = json.loads(rig.cli("usage", "--json").stdout)
    assert (row["model"], row["agent"], row["calls"]) == ("m", "crab", 2)


async def test_a_crash_after_a_call_has_ended_charges_nothing_more(rig):
    grant = await reserve(rig)
    settled = pb.SettleSpendingMsg(id=grant.id, spent=pb.UsageRow(cost_usd=0.25))
    await rig.client().request(settle_spending=settled)
    assert await spent(rig) == (0.25, 0)
    rig.kill_daemon()
    assert await spent(rig) == (0.25, 0)


@pytest.mark.parametrize("kept", [0, 4096], ids=["all junk", "junk after the first page"])
def test_a_damaged_ledger_fails_a_turn_at_once_and_is_mended_without_a_restart(rig, fake, kept):
    fake.script("one", "two")
    rig.cli("run", "hi")
    rig.cli("--stop")
    ledger = rig.home.root / "ledger.db"
    data = ledger.read_bytes()
    ledger.write_bytes(data[:kept] + b"j" * (len(data) - kept))

    turn, usage = rig.cli("run", "hello"), rig.cli("usage")
    for done in (turn, usage):
        assert done.returncode == 1
        assert f"{ledger} is damaged: restore it from a backup, or move it away" in done.stderr
        assert "Trying again" not in done.stderr and "Storage" not in done.stderr
    ledger.rename(ledger.with_name("aside"))
    assert rig.cli("run", "once more").stdout == "two\n"


async def test_a_grant_that_is_never_settled_is_charged_in_full(rig):
    rig.configure(CAP)
    grant = await reserve(rig, seconds=1)
    assert grant.usd == 1

    async def is_charged():
        return await spent(rig) == (1, 1)

    await eventually(is_charged)
    late = pb.SettleSpendingMsg(id=grant.id, spent=pb.UsageRow(cost_usd=0.25))
    await rig.client().request(settle_spending=late)
    assert await spent(rig) == (1, 1)
    assert (await reserve(rig)).usd == 0


async def test_a_program_that_leaves_while_it_waits_for_a_grant_holds_nothing(rig):
    rig.configure(CAP)
    first = await reserve(rig)
    with rig.wire() as wire:
        wire.tell(reserve_spending=pb.ReserveSpendingMsg(model="m", usd=1, tokens=1, seconds=600))
        wire.shutdown(socket.SHUT_WR)
        assert wire.read() is None
    await rig.client().request(settle_spending=pb.SettleSpendingMsg(id=first.id))
    assert (await reserve(rig)).usd == 1


async def test_a_free_model_needs_nothing_and_an_unpriced_one_draws_on_tokens(rig):
    free = "[pricing.other]\nprompt_cost_per_million = 0\ncompletion_cost_per_million = 0\n"
    rig.configure(f"{free}{CAP}")
    assert (await reserve(rig, model="other")).usd == 5
    rig.configure(f"{CAP}\nday_tokens = 600")
    grant = await reserve(rig, model="other")
    assert (grant.usd, grant.tokens) == (5, 600)


@pytest.mark.parametrize("usd", [0, -1, float("nan"), float("inf")])
async def test_a_grant_needs_a_real_amount(rig, usd):
    with pytest.raises(DaemonError, match="above 0"):
        await reserve(rig, usd=usd)
