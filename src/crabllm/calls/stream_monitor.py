"""Watch a stream that passes through, without decoding most of it."""

import re

from crabllm.chat import NO_USAGE, Usage
from crabllm.dialects import Decoder
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.client import EventFilter, EventFinder
from crabllm.dialects.encoding import UnreadableReply
from crabllm.dialects.sse import Framer
from crabllm.errors import GatewayError

HAS_DATA = re.compile(rb"data:|\{")
PREAMBLE_EVENTS = 2
"""How many events with no content are held back, so that a failure after them can be retried."""


class StreamMonitor:
    """Reads just enough of a passing stream to know its usage and whether it failed."""

    def __init__(
        self,
        decoder: Decoder,
        notable: EventFinder,
        unasked: EventFilter | None,
        assembly: MessageBuilder | None,
    ) -> None:
        """Only `notable` events are decoded, unless there is an `assembly` to fill."""
        self.decoder, self._notable, self._unasked = decoder, notable, unasked
        self.assembly = assembly
        self._framer = Framer()
        self._held: list[bytes] = []
        self._flowing = False
        self._understood = True
        self.opening = b""
        self.sent = 0
        self.ended = False

    @property
    def complete(self) -> bool:
        return self.decoder.stop is not None

    @property
    def usage(self) -> Usage | None:
        usage = self.decoder.usage
        return usage if self.decoder.stop is not None and usage != NO_USAGE else None

    def pass_if_routine(self, piece: bytes) -> bool:
        """Take note of a piece if it is whole events that need no decoding, and say if it is."""
        if self.assembly or not self._flowing or self._notable(piece, 0):
            return False
        if not self._framer.leaves_alone(piece):
            return False
        self.sent += piece.count(b"\n\n")
        return True

    def feed(self, piece: bytes) -> tuple[bytes, GatewayError | None]:
        """The whole events to pass on, and the failure that follows them. Empty means the end."""
        self.ended = not piece
        frames = self._framer.feed(piece) if piece else self._framer.close()
        failure, at = None, 0
        try:
            while at < len(frames):
                if self._flowing and not self.assembly:
                    at = self._skim(frames, at)
                end = frames.find(b"\n\n", at)
                if end < 0:
                    break
                self._take(frames[at : end + 2])
                at = end + 2
            if self.ended and self._understood:
                self._check_complete()
        except GatewayError as error:
            failure = error
        if not self._flowing and (failure or not self.ended):
            return b"", failure
        ready, self._held = b"".join(self._held), []
        self.sent += ready.count(b"\n\n")
        return ready, failure

    def _check_complete(self) -> None:
        """A decoder that has missed events can tell only whether the reply came to its end."""
        if self.assembly or not self._flowing or self.decoder.stop is None:
            list(self.decoder.close())

    def _skim(self, frames: bytes, at: int) -> int:
        """Takes the events that need no decoding, and says where the next one starts."""
        notable = self._notable(frames, at)
        end = frames.rfind(b"\n\n", at, notable.start() if notable else None)
        if end < 0:
            return at
        self._held.append(frames[at : end + 2])
        return end + 2

    def _take(self, frame: bytes) -> None:
        if not (self._flowing or HAS_DATA.search(frame)):
            return  # The provider's keep-alive must not commit us to it.
        try:
            for event in self.decoder.feed(frame):
                self._flowing = True
                if self.assembly:
                    self.assembly.add(event)
        except UnreadableReply:
            self._understood = False  # The client may know this shape, and can judge the end.
        if self._unasked and self._unasked(frame):
            return
        self.opening = self.opening or frame
        self._held.append(frame)
        self._flowing |= len(self._held) > PREAMBLE_EVENTS
