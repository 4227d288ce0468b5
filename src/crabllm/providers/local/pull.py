"""Fetch a model. Some of those that we know by name are converted to GGUF."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from crabllm import extras
from crabllm.providers.local import sources
from crabllm.providers.local.download import (
    FetchError,
    ProgressCallback,
    RemoteFile,
    Unavailable,
    download,
    downloaded_bytes,
    locked,
    require_disk_space,
    run_checked,
)
from crabllm.providers.local.model_store import NAME, gguf_of, mark_changed, weights_of
from crabllm.providers.local.models import KNOWN, Model

DESCRIPTIONS = ("config.json", "tokenizer.json")
"""What a conversion needs besides the weights."""
RESERVED = (".gguf", ".mlx", ".partial")
CONVERTED_SHARE = 0.54
"""Q8_0 takes 34 bytes for 32 weights, where bfloat16 takes 64."""


class BadName(FetchError):
    """The text is not a model's name."""


@dataclass(frozen=True)
class Pull:
    """A planned download of a model, which can be shown to a person before it runs."""

    model: Model
    files: tuple[RemoteFile, ...]
    target: Path
    home: Path

    @classmethod
    async def plan(cls, model: Model, home: Path) -> "Pull":
        there = await sources.files_in(model.repository)
        wanted = (model.file,) if model.file else (*DESCRIPTIONS, *model.safetensors)
        if missing := [name for name in wanted if name not in there]:
            raise Unavailable(f"{model.repository} no longer has {missing[0]}.")
        files = tuple(there[name] for name in wanted)
        return cls(model, files, gguf_of(home, model.name), home)._checked()

    @classmethod
    async def named(cls, text: str, home: Path) -> "Pull":
        """One of ours, OWNER/REPO[:QUANT] on Hugging Face, or NAME[:TAG] in the Ollama registry."""
        if text in KNOWN:
            return await cls.plan(KNOWN[text], home)
        match = NAME.fullmatch(re.sub(r"^(https://)?(hf|huggingface)\.co/", "", text))
        if not match or text.endswith(RESERVED):
            raise BadName(
                f"{text[:200]!r} is not a model's name. Write OWNER/REPO or OWNER/REPO:Q4_K_M for "
                "Hugging Face, or llama3.2:3b for the Ollama registry."
            )
        repository, tag = match[0].partition(":")[0], match["tag"]
        if not match["owner"]:
            tag = tag or "latest"
            file = await sources.ollama_file(repository, tag)
        else:
            there = await sources.files_in(repository)
            kinds, weights = sources.quantisations(there), sources.mlx_files(there)
            if weights and not (tag or kinds):
                model = Model(name=repository, repository=repository)
                return cls(model, weights, weights_of(home, repository), home)._checked()
            tag = (tag or next(iter(kinds), "")).upper()
            if tag not in kinds:
                mend = f"It has: {', '.join(kinds)}." if kinds else "Choose another repository."
                raise Unavailable(f"It has no such model in one GGUF file. {mend}")
            file = kinds[tag]
        model = Model(name=f"{repository}:{tag}", repository=repository, file=file.name)
        return cls(model, (file,), gguf_of(home, model.name), home)._checked()

    def _checked(self) -> "Pull":
        converts = not self.model.file and self.target.suffix == ".gguf"
        if not self.target.exists():
            if converts and not extras.is_installed("local"):
                raise FetchError(f"Converting {self.model.name} {extras.advice('local')}")
            converted_bytes = int(self.size * CONVERTED_SHARE) if converts else 0
            require_disk_space(self.target.parent, self.remaining + converted_bytes)
        return self

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def remaining(self) -> int:
        return max(
            self.size - sum(downloaded_bytes(file, self._partial_folder) for file in self.files), 0
        )

    @property
    def _partial_folder(self) -> Path:
        return self.target.with_suffix(".partial")

    async def run(self, report: ProgressCallback) -> None:
        """Safe to cancel, and to run in several processes at once."""
        try:
            async with locked(self.target.parent, report):
                if not self.target.exists():
                    self._partial_folder.mkdir(exist_ok=True)
                    (await self._make(report)).replace(self.target)
                shutil.rmtree(self._partial_folder, ignore_errors=True)
            mark_changed(self.home)
        except OSError as error:
            problem = f"Cannot write to {self.target.parent} ({error.strerror})."
            raise FetchError(f"{problem} Mend that and run this again to go on.") from None

    async def _make(self, report: ProgressCallback) -> Path:
        before = 0

        def progress(done: int) -> None:
            report(f"Downloading {self.model.name}", before + done, self.size)

        for file in self.files:
            await download(file, self._partial_folder, progress)
            before += file.size
        if self.model.file:
            return self._partial_folder / self.model.file
        if self.target.suffix == ".mlx":
            return self._partial_folder
        report(f"Converting {self.model.name} to GGUF", 0, None)
        return await self._convert()

    async def _convert(self) -> Path:
        result = self._partial_folder / "converted.gguf"
        module = f"{__package__}.convert"
        command = (sys.executable, "-P", "-m", module, self._partial_folder, result)
        try:
            await run_checked(command, f"Cannot convert the files in {self._partial_folder}")
        except BaseException:
            result.unlink(missing_ok=True)
            raise
        return result
