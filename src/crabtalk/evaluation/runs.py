"""Saved runs, and the figures that are drawn from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from crabllm import ConfigError
from crabtalk.config.atomic import replace_file
from crabtalk.config.home import Home

FORMAT = 1
Outcome = Literal["pass", "fail", "error", "skipped"]


class Result(Struct, kw_only=True):
    """How one task went, and what it cost."""

    task: str
    digest: str
    outcome: Outcome = "skipped"
    """Only `pass` and `fail` say something about the model."""
    reason: str = "the run ended first"
    answer: str = ""
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_hit_tokens: int = 0
    cost_usd: float = 0
    seconds: float = 0
    folder: str = ""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def judged(self) -> bool:
        return self.outcome in ("pass", "fail")


class Score(Struct, frozen=True, kw_only=True):
    """The totals over some results."""

    passed: int
    failed: int
    errors: int
    skipped: int
    pass_rate: float | None
    tokens: int
    cost_usd: float
    tokens_per_solved: int | None
    cost_per_solved_usd: float | None


class Versioned(Struct, kw_only=True):
    """Only the format of a saved run, which is read before the rest."""

    format: int = FORMAT


class Run(Versioned, kw_only=True):
    """One model's run over a set of tasks, as it is saved."""

    id: int = 0
    at: str
    crabtalk: str
    model: str
    set: str
    version: int
    results: list[Result]

    def as_object(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), **msgspec.to_builtins(score(self.results))}


class Comparison(Struct, frozen=True, kw_only=True):
    """Two runs, side by side."""

    runs: tuple[int, int]
    warnings: list[str]
    tasks: int
    """How many both runs judged, in the same form. The scores cover only these."""
    scores: tuple[Score, Score]
    gained: list[str]
    lost: list[str]


def score(results: Sequence[Result]) -> Score:
    """What failed attempts cost is part of the price of the solved ones."""
    counts = Counter(r.outcome for r in results)
    judged = [r for r in results if r.judged]
    passed = counts["pass"]
    return Score(
        passed=passed,
        failed=counts["fail"],
        errors=counts["error"],
        skipped=counts["skipped"],
        pass_rate=passed / len(judged) if judged else None,
        tokens=sum(r.tokens for r in results),
        cost_usd=round(sum(r.cost_usd for r in results), 9),
        tokens_per_solved=round(sum(r.tokens for r in judged) / passed) if passed else None,
        cost_per_solved_usd=round(sum(r.cost_usd for r in judged) / passed, 9) if passed else None,
    )


def compare(old: Run, new: Run) -> Comparison:
    olds = {result.task: result for result in old.results}
    both = [(olds[result.task], result) for result in new.results if result.task in olds]
    pairs = [(a, b) for a, b in both if a.digest == b.digest and a.judged and b.judged]

    def warnings() -> Iterator[str]:
        if (old.set, old.version) != (new.set, new.version):
            yield f"The sets differ: {old.set} v{old.version} and {new.set} v{new.version}."
        if edited := [a.task for a, b in both if a.digest != b.digest]:
            yield f"Edited between the runs, and left out: {', '.join(edited)}."
        if others := len(olds) + len(new.results) - len(both) - len(edited) - len(pairs):
            yield f"Not judged in both runs, and left out: {others} of the tasks."
        if old.model != new.model and old.crabtalk != new.crabtalk:
            yield "Both the model and crabtalk's version differ, so either may be the cause."

    return Comparison(
        runs=(old.id, new.id),
        warnings=list(warnings()),
        tasks=len(pairs),
        scores=(score([a for a, _ in pairs]), score([b for _, b in pairs])),
        gained=[a.task for a, b in pairs if (a.outcome, b.outcome) == ("fail", "pass")],
        lost=[a.task for a, b in pairs if (a.outcome, b.outcome) == ("pass", "fail")],
    )


def save(home: Home, run: Run) -> None:
    """The first time, it takes the next number that no other run has."""
    _path(home, 0).parent.mkdir(parents=True, exist_ok=True)
    numbers = count(max(saved(home), default=0) + 1)
    while not run.id:
        with suppress(FileExistsError):
            number = next(numbers)
            _path(home, number).touch(exist_ok=False)
            run.id = number
    replace_file(_path(home, run.id), msgspec.json.format(msgspec.json.encode(run)) + b"\n")


def saved(home: Home) -> list[int]:
    return sorted(int(p.stem) for p in home.evals.glob("runs/*.json") if p.stem.isdecimal())


def load(home: Home, number: int) -> Run:
    path = _path(home, number)
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=Versioned).format > FORMAT:
            raise ConfigError(f"{path}: is from a newer crabtalk. Upgrade to read it.")
        # One that was copied from another home, to compare with, states the number it had there.
        return msgspec.structs.replace(msgspec.json.decode(data, type=Run), id=number)
    except FileNotFoundError:
        raise ConfigError(f"There is no run {number}. `crabtalk eval runs` lists them.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read ({error}). Mend or delete it.") from None


def _path(home: Home, number: int) -> Path:
    return home.evals / "runs" / f"{number}.json"
