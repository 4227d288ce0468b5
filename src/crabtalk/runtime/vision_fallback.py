"""Words in place of pictures for a model that cannot take them."""

import re
from collections.abc import Callable

from crabllm import Fault, GatewayError, Media
from crabtalk.media.models import MediaModels
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Described

ABOUT_PICTURES = re.compile(r"\b(images?|image_url|vision|multi-?modal|mmproj)\b", re.IGNORECASE)
MAX_DESCRIBED = 10
UNSEEN = "[A picture was here. It could not be shown to you; say so if it matters.]"
ADVICE = "To have pictures described, set vision_model in the provider's table."


class VisionFallback:
    """Has another model describe the pictures in a prompt, if the turn's own cannot see them."""

    def __init__(
        self, models: MediaModels, model: str, log: SessionLog, tell: Callable[[str], None]
    ) -> None:
        self._models = models
        self._model = model
        self._log = log
        self._tell = tell

    async def prepare(self) -> None:
        describer = self._models.vision_model_for(self._model)
        if describer and self._log.transcript.pictures():
            await self._put_into_words(describer)

    async def recover(self, error: GatewayError) -> bool:
        """If a picture may be to blame, it must go, or it would fail every later turn too."""
        blamed = error.fault is Fault.BAD_REQUEST or error.status == 413
        blamed = blamed or bool(ABOUT_PICTURES.search(error.message))
        if not (blamed and self._log.transcript.pictures()):
            return False
        describer = self._models.vision_model_for(self._model, any_provider=True)
        self._tell(f"{error} Trying without pictures. {'' if describer else ADVICE}".rstrip())
        await self._put_into_words(describer)
        return True

    async def _put_into_words(self, describer: str) -> None:
        pictures = self._log.transcript.pictures()
        texts, cost_usd = dict.fromkeys(pictures, UNSEEN), 0.0
        for digest in list(pictures)[-MAX_DESCRIBED:] if describer else ():
            texts[digest], cost = await self._describe(describer, pictures[digest])
            cost_usd += cost
        self._log.append(Described(texts, cost_usd))

    async def _describe(self, describer: str, picture: Media) -> tuple[str, float]:
        try:
            reply = await self._models.describe(describer, picture, self._log.transcript.request)
        except GatewayError as error:
            self._tell(f"{describer} could not describe a picture: {error}")
            return UNSEEN, 0.0
        text = reply.message.text[:8000]
        return f"[A picture, as {describer} describes it: {text}]", reply.cost_usd or 0
