import asyncio
import random
import shutil

import gguf as gguf_package
import pytest

from crabllm.providers.local.download import FetchError, Unavailable, fetch_json
from crabllm.providers.local.gguf_header import trained_window
from crabllm.providers.local.models import FALLBACK, GIB, LAST_RESORT, Model, suited_to
from crabllm.providers.local.pull import Pull
from tests.crabllm.providers.local.hub import Hub, publish_safetensors

MODEL = Model(name="m-1.5b", repository="maker/M-GGUF", file="M-Q4.gguf")
CONTENT = random.Random(0).randbytes(300_000)
BLOB = "/maker/M-GGUF/resolve/main/M-Q4.gguf"


@pytest.fixture
def hub(hub):
    hub.add(MODEL.repository, MODEL.file, CONTENT)
    return hub


async def pull(home, model=MODEL, report=lambda *_: None):
    await (await Pull.plan(model, home)).run(report)


def stored(home):
    return {path.name: path.read_bytes() for path in (home / "models").iterdir()}


async def interrupt(hub, home, at):
    hub.stall_at, reached = at, asyncio.Event()
    task = asyncio.create_task(pull(home, report=lambda _, done, __: done == at and reached.set()))
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize(
    ("gib", "name"),
    [(3.8, "qwen3.5-2b"), (7.6, "qwen3.5-4b"), (15.4, "qwen3.5-9b"), (48, "qwen3.6-35b-a3b")],
)
def test_the_model_suits_the_memory(gib, name):
    best, *_, last = suited_to(int(gib * GIB))
    assert (best.name, last) == (name, LAST_RESORT)


def test_smollm3_comes_before_smollm2_where_it_fits():
    assert suited_to(16 * GIB)[-2:] == [FALLBACK, LAST_RESORT]
    assert FALLBACK not in suited_to(8 * GIB)


async def test_planning_gives_the_size_and_fetches_nothing(hub, tmp_path):
    assert (await Pull.plan(MODEL, tmp_path)).size == len(CONTENT)
    assert not hub.ranges
    assert not list(tmp_path.iterdir())


async def test_a_model_that_cannot_be_converted_is_not_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("crabllm.extras.is_installed", lambda _: False)
    unconverted = Pull(Model(name="m", repository="o/r"), (), tmp_path / "m.gguf", tmp_path)
    with pytest.raises(FetchError, match=r"needs the `local` extra. Run: .*\[local\]"):
        unconverted._checked()


async def test_a_pull_reports_progress_and_leaves_only_the_model(hub, tmp_path):
    seen = []
    await pull(tmp_path, report=lambda *step: seen.append(step))
    assert stored(tmp_path) == {"m-1.5b.gguf": CONTENT}
    assert seen[-1] == ("Downloading m-1.5b", len(CONTENT), len(CONTENT))


@pytest.mark.parametrize("honours_ranges", [True, False])
async def test_an_interrupted_pull_goes_on_where_it_stopped(hub, tmp_path, honours_ranges):
    hub.honours_ranges = honours_ranges
    await interrupt(hub, tmp_path, 100_000)
    assert not (tmp_path / "models" / "m-1.5b.gguf").exists()
    assert (await Pull.plan(MODEL, tmp_path)).remaining == 200_000
    await pull(tmp_path)
    assert hub.ranges == [0, 100_000]
    assert stored(tmp_path) == {"m-1.5b.gguf": CONTENT}


async def test_a_connection_that_keeps_breaking_is_resumed(hub, tmp_path):
    hub.cuts = [40_000] * 5
    await pull(tmp_path)
    assert stored(tmp_path) == {"m-1.5b.gguf": CONTENT}
    assert hub.ranges[-1] > 0


async def test_a_connection_that_gives_nothing_is_given_up(hub, tmp_path):
    hub.cuts = [0] * 10
    with pytest.raises(FetchError, match="Run this again to go on"):
        await pull(tmp_path)
    assert len(hub.ranges) == 3


async def test_a_file_that_changed_between_attempts_is_fetched_afresh(hub, tmp_path):
    await interrupt(hub, tmp_path, 100_000)
    hub.listings.clear()
    hub.add(MODEL.repository, MODEL.file, CONTENT[::-1])
    await pull(tmp_path)
    assert stored(tmp_path) == {"m-1.5b.gguf": CONTENT[::-1]}


async def test_a_damaged_download_is_never_kept(hub, tmp_path):
    hub.blobs[BLOB] = b"x" + CONTENT[1:]
    with pytest.raises(FetchError, match="wrong checksum"):
        await pull(tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


async def test_two_pulls_at_once_fetch_once(hub, tmp_path):
    hub.stall_at = 100_000

    def report(doing, *_):
        if doing.startswith("Waiting"):
            hub.go_on.set()

    await asyncio.gather(pull(tmp_path, report=report), pull(tmp_path, report=report))
    assert hub.ranges == [0]
    assert stored(tmp_path) == {"m-1.5b.gguf": CONTENT}


async def test_a_full_disk_is_found_before_the_download(hub, tmp_path):
    [entry] = hub.listings["/api/models/maker/M-GGUF/tree/main"]
    entry["size"] = shutil.disk_usage(tmp_path).total
    with pytest.raises(Unavailable, match=r"needs .* of disk space and has .* CRABTALK_HOME"):
        await Pull.plan(MODEL, tmp_path)


async def test_a_refused_model_is_unavailable_and_a_dead_network_is_not(hub, tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match="HTTP 403"):
        await pull(tmp_path, LAST_RESORT)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
    with pytest.raises(FetchError, match=r"Cannot reach 127\.0\.0\.1") as failure:
        await pull(tmp_path)
    assert not isinstance(failure.value, Unavailable)


async def test_safetensors_are_converted_and_removed(hub, tmp_path):
    publish_safetensors(hub)
    await pull(tmp_path, LAST_RESORT)
    [path] = (tmp_path / "models").iterdir()
    assert (path.name, trained_window(path)) == ("smollm2-1.7b.gguf", 2048)
    query, norm = gguf_package.GGUFReader(path).tensors
    weights = gguf_package.dequantize(query.data, query.tensor_type)
    assert weights[:10, 0].round().tolist() == [0, 4, 1, 5, 2, 6, 3, 7, 8, 12]
    assert norm.data.tolist() == list(range(32))


async def test_weights_in_two_files_and_added_tokens_are_converted(hub, tmp_path):
    publish_safetensors(hub, model=FALLBACK, model_type="smollm3")
    await pull(tmp_path, FALLBACK)
    converted = gguf_package.GGUFReader(tmp_path / "models" / "smollm3-3b.gguf")
    assert len(converted.tensors) == 2
    assert converted.fields["general.architecture"].contents() == "smollm3"
    assert converted.fields["tokenizer.ggml.tokens"].contents()[-1] == "<tool_call>"


async def test_a_failed_conversion_keeps_the_download_and_makes_no_model(hub, tmp_path):
    publish_safetensors(hub, dtype="F16")
    with pytest.raises(FetchError, match="expected bfloat16 weights, not F16"):
        await pull(tmp_path, LAST_RESORT)
    assert not list(tmp_path.rglob("*.gguf"))
    assert (await Pull.plan(LAST_RESORT, tmp_path)).remaining == 0


async def test_a_token_opens_a_gated_model_and_follows_no_redirect(hub, tmp_path, monkeypatch):
    hub.token = "hf_right"
    with pytest.raises(Unavailable, match="set HF_TOKEN"):
        await pull(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(Unavailable, match="Check that HF_TOKEN"):
        await pull(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "hf_right\n")
    with Hub() as hub.cdn:
        hub.cdn.blobs = hub.blobs
        await pull(tmp_path)
    assert CONTENT in stored(tmp_path).values()
    assert hub.cdn.authorizations == [None]


async def test_the_token_goes_to_no_other_registry(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    with Hub() as other:
        other.listings["/list"] = []
        await fetch_json(f"{other.url}/list", list)
    assert other.authorizations == [None]


async def test_the_hubs_rate_limit_names_the_token(hub, tmp_path):
    hub.is_limiting = True
    with pytest.raises(FetchError, match=r"five minutes, or set HF_TOKEN"):
        await pull(tmp_path)
