"""A chat request in a dialect that is never passed through."""

from crabllm.calls import ConversationKey, Deployment, TokenDemand
from crabllm.calls.http_chat import SESSION_HEADERS, HttpChatCall


class TranslatedChatCall(HttpChatCall):
    """Only what the neutral form holds reaches a provider, so a budget sees all of it."""

    takes_keep_alives = is_resent_as_it_grows = False

    def demand(self, deployment: Deployment) -> TokenDemand:
        return self._translated()[1].demand(deployment)

    def conversation_key(self) -> ConversationKey:
        if session := next(filter(None, map(self._headers.get, SESSION_HEADERS)), ""):
            return ConversationKey.of(session, ())
        return self._translated()[1].conversation_key()

    def _direct(self, deployment: Deployment) -> None:
        return None
