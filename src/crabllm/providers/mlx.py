"""MLX: an `mlx-lm` server that we run on demand or, given a `base_url`, the user's own."""

import json
import sys
from pathlib import Path

from crabllm import extras
from crabllm.errors import Fault, GatewayError
from crabllm.providers.llamacpp import LlamaCpp
from crabllm.providers.local.llama import DEFAULT_WINDOW_TOKENS
from crabllm.providers.local.model_store import size_of, weights_of
from crabllm.providers.local.pool import LaunchSpec


class Mlx(LlamaCpp):
    """A provider whose models run in an `mlx-lm` server."""

    def _window(self, model: str) -> int:
        path = weights_of(self.resources.home, model) / "config.json"
        try:
            trained = int(json.loads(path.read_bytes()).get("max_position_embeddings", 0))
        except (OSError, ValueError, TypeError, AttributeError):
            problem = f"there is no MLX model in {path.parent}. Run: crabllm models pull {model}"
            raise GatewayError(Fault.UNKNOWN_MODEL, problem) from None
        size = self.config.context_window or DEFAULT_WINDOW_TOKENS
        return min(size, trained or size)

    def launch(self, model: str) -> LaunchSpec:
        window, folder = self._window(model), weights_of(self.resources.home, model)
        if not extras.is_installed("mlx"):
            raise GatewayError(Fault.UNREACHABLE, f"it {extras.advice('mlx')}")
        program = (sys.executable, "-P", str(Path(__file__).with_name("local") / "mlx_server.py"))
        # Its own limit on a reply is 512 tokens.
        command = (*program, "--model", str(folder), "--max-tokens", str(window // 2))
        return LaunchSpec(
            model, command, "MLX_API_KEY", (("HF_HUB_OFFLINE", "1"),), size_of(folder)
        )

    async def _window_of_server(self) -> int | None:
        return None
