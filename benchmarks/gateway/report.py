"""The samples as two tables: what each gateway cost, and how that stands to the targets."""

from statistics import median

from benchmarks.figures import ratios, spread, table, verdict
from benchmarks.gateway.load import Work

CELLS = [Work(kilobytes, streamed) for streamed in (False, True) for kilobytes in (1, 200)]
UNSEEN, TRANSLATED = "ours, with a conversation that is new to it", "ours, translating"
TRANSLATED_UNSEEN = "ours, translating what is new to it"
MEDIAN, P99 = "Median", "99th percentile"
CHUNK, IDLE, START, STREAMS = "A paced chunk", "Idle MB", "Start, ms", "1,000 streams"
PER_REQUEST = (
    # One gateway's CPU over another's, and the bound at 1 KB and at 200 KB.
    ("ours", "nginx", "<=", 4, 4),
    ("ours", "smg", "<=", 1, 1),
    ("LiteLLM", "ours", ">=", 100, 25),
    ("ours", "CrabLLM", "<=", 1, 1),
    ("ours in memory", "CrabLLM", "<=", 1, 1),
    ("ours in memory", "nginx", "<=", 4, 4),
    ("ours over TLS", "nginx over TLS", "<=", 4, 4),
    (TRANSLATED, "ours", "<=", 2.5, 1.5),
)


def costs(samples):
    columns = [*map(str, CELLS), CHUNK, IDLE, START]
    names = dict.fromkeys(name for name, column in samples if column in columns)
    rows = [[name, *(spread(samples.get((name, c))) for c in columns)] for name in names]
    return table(["CPU in µs", *columns], rows)


def per_request(samples):
    rows = []
    for over, under, sign, small, large in PER_REQUEST:
        bounds = f"{small}" if small == large else f"{small}; {large} at 200 KB"
        cells = [
            _judged(
                _ratio(samples, over, under, str(c)), sign, small if c.kilobytes == 1 else large
            )
            for c in CELLS
        ]
        rows.append([f"{over} / {under}", f"{sign} {bounds}", *cells])
    return table(["CPU a request", "Target", *map(str, CELLS)], rows)


def others(samples):
    rows = [
        ("CPU a chunk, ours / nginx", _ratio(samples, "ours", "nginx", CHUNK), "<=", 2),
        ("1,000 open streams with no error, MB", samples.get(("ours", STREAMS)), "<=", 100),
        ("Idle, MB", samples.get(("ours", IDLE)), "<=", 50),
        ("Start to ready, LiteLLM / ours", _ratio(samples, "LiteLLM", "ours", START), ">=", 20),
    ]
    judged = [[name, f"{sign} {n}", _judged(values, sign, n)] for name, values, sign, n in rows]
    return table(["Measure", "Target", "Result"], judged)


def added_latency(samples):
    names = [name for name, column in samples if column == MEDIAN]
    rows = [[name, spread(samples[name, MEDIAN]), spread(samples[name, P99])] for name in names]
    return table(["Added latency in µs", MEDIAN, P99], rows)


def _ratio(samples, over, under, column):
    return ratios(samples.get((over, column), []), samples.get((under, column), []))


def _judged(values, sign, bound):
    if not values:
        return "-"
    is_met = median(values) <= bound if sign == "<=" else median(values) >= bound
    return f"{spread(values)} {verdict(is_met)}"
