"""Balances and rate windows, counted in this process."""

from collections import deque

from msgspec import Struct

from crabllm.storage.base import RATE_WINDOW_S, Balance, Grant, Hold
from crabllm.storage.entries import MAX_AMOUNT

SWEEP_INTERVAL_S = 3600
MAX_SPENT = MAX_AMOUNT * 128


class AccountState(Struct):
    """An account's balance and expiry, in memory."""

    spent: int = 0
    held: int = 0
    expires: float | None = None
    crashed: int = 0


class AccountBook:
    """The accounts of this process, and the holds on them."""

    def __init__(self, now: float) -> None:
        self.by_name: dict[str, AccountState] = {}
        self._granted: dict[str, int] = {}
        self._swept = now

    def balance(self, name: str) -> Balance:
        account_state = self.by_name.get(name)
        return (
            Balance(account_state.spent, account_state.held, account_state.crashed)
            if account_state
            else Balance()
        )

    def reserve(self, hold: Hold, now: float) -> Grant:
        if now - self._swept > SWEEP_INTERVAL_S:
            self._sweep(now)
        balances, free = [], []
        for account in hold.accounts:
            balance = self.balance(account.name)
            balances.append(balance)
            free.append(account.limit - balance.spent - balance.held)
        if (amount := hold.share_of(min(free))) is not None:
            self._granted[hold.id] = amount
            self._change(hold, 0, amount, now)
        return Grant(amount, balances)

    def settle(self, hold: Hold, spent: int, crashed: bool, now: float) -> None:
        self._change(hold, spent, -self._granted.pop(hold.id), now)
        if crashed:
            for account in hold.accounts:
                self.by_name[account.name].crashed += spent

    def _change(self, hold: Hold, spent: int, held: int, now: float) -> None:
        for account in hold.accounts:
            account_state = self.by_name.get(account.name)
            if account_state is None:
                account_state = self.by_name[account.name] = AccountState()
            total = account_state.spent + spent
            account_state.spent = total if total < MAX_SPENT else MAX_SPENT
            account_state.held += held
            account_state.expires = now + account.lifetime if account.lifetime else None

    def _sweep(self, now: float) -> None:
        self._swept = now
        account_states = self.by_name.items()
        self.by_name = {n: p for n, p in account_states if p.held or (p.expires or now) >= now}


class SlidingWindow:
    """A minute of events in buckets of a second. A bucket leaves when its last event does."""

    def __init__(self) -> None:
        self._buckets: deque[tuple[float, int]] = deque()
        self._sum = 0

    def add(self, now: float, amount: int) -> None:
        self._expire(now)
        self._sum += amount
        if self._buckets and int(self._buckets[-1][0]) == int(now):
            amount += self._buckets.pop()[1]
        self._buckets.append((now, amount))

    def wait(self, now: float, limit: int) -> float:
        """Seconds until the sum is below `limit`."""
        self._expire(now)
        remaining, until = self._sum, now
        for last, amount in self._buckets:
            if remaining < limit:
                break
            remaining, until = remaining - amount, last + RATE_WINDOW_S
        return until - now

    def _expire(self, now: float) -> None:
        while self._buckets and self._buckets[0][0] + RATE_WINDOW_S <= now:
            self._sum -= self._buckets.popleft()[1]
