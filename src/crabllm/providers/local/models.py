"""The models that we can fetch by name."""

from dataclasses import dataclass
from pathlib import Path

GIB = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model that can be downloaded, and what it needs to run."""

    name: str
    repository: str
    file: str = ""
    """Its GGUF file in the repository. Without one, the safetensors are converted."""
    safetensors: tuple[str, ...] = ("model.safetensors",)
    memory: int = 0
    """The least total memory of a machine that runs it and still has room for other work."""
    options: tuple[str, ...] = ()
    """What `llama-server` needs to be told for it."""


QWEN = ("--temp", "0.7", "--top-p", "0.8", "--top-k", "20", "--min-p", "0")


def _smol_options(template: str) -> tuple[str, ...]:
    return (
        # Their own templates drop the tools, or the calls of them.
        *("--chat-template-file", str(Path(__file__).with_name(template))),
        # At this size any but the likeliest token is a mistake, and a reply may never end.
        *("--temp", "0", "--n-predict", "1024"),
    )


def _qwen(size: str, quantisation: str, gib: int) -> Model:
    return Model(
        name=f"qwen{size.lower()}",
        repository=f"unsloth/Qwen{size}-GGUF",
        file=f"Qwen{size}-{quantisation}.gguf",
        memory=gib * GIB,
        options=QWEN,
    )


def _smol(size: str) -> Model:
    repository = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    options = _smol_options("smollm.jinja")
    return Model(name=f"smollm2-{size.lower()}", repository=repository, options=options)


# Best first. A machine reports a little less memory than it was sold with.
RECOMMENDED = (
    _qwen("3.6-35B-A3B", "UD-Q4_K_M", 44),
    _qwen("3.5-9B", "Q4_K_M", 15),
    _qwen("3.5-4B", "Q4_K_M", 7),
    _qwen("3.5-2B", "Q4_K_M", 0),
)
FALLBACK = Model(
    name="smollm3-3b",
    repository="HuggingFaceTB/SmolLM3-3B",
    safetensors=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    memory=11 * GIB,
    options=_smol_options("smollm3.jinja"),
)
LAST_RESORT = _smol("1.7B")
BEST_FIRST = (*RECOMMENDED, FALLBACK, LAST_RESORT)
KNOWN = {model.name: model for model in (*BEST_FIRST, _smol("360M"), _smol("135M"))}


def suited_to(memory: int) -> list[Model]:
    """Those that a machine with this much memory can run, best first."""
    return [model for model in BEST_FIRST if memory >= model.memory]
