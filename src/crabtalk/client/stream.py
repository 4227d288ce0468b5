"""A turn, as a client follows it."""

from typing import Self

from crabtalk.client.connection import Connection
from crabtalk.protocol import pb

TurnEvent = (
    pb.StreamChunk
    | pb.StreamThinking
    | pb.ToolStartEvent
    | pb.ToolResultEvent
    | pb.ToolsCompleteEvent
    | pb.AskUserEvent
    | pb.AnsweredEvent
    | pb.StepEndEvent
    | pb.StepRestartEvent
    | pb.NoticeEvent
    | pb.SteeredEvent
    | pb.TaskEvent
    | pb.CommandOutputEvent
    | pb.TodosEvent
    | pb.StreamEnd
)


class TurnStream:
    """A turn's events, as an async iterator. The last is a `StreamEnd`.

    Closing it leaves the turn running. `client.attach(session, turn, seq)` takes it up again.
    """

    def __init__(self, connection: Connection, start: pb.StreamStart, seq: int) -> None:
        self._connection = connection
        self.session = start.session
        self.turn = start.turn
        self.agent = start.agent
        self.model = start.model
        self.text = start.content
        self.queued = start.queued
        self.seq = seq
        self.kind = "start"
        """The latest event's name in the protocol."""
        self.end: pb.StreamEnd | None = None

    @classmethod
    async def begin(cls, connection: Connection, seq: int = 0) -> Self:
        try:
            return cls(connection, (await connection.receive()).stream.start, seq)
        except BaseException:
            connection.close()
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TurnEvent:
        while self.end is None:
            try:
                envelope = (await self._connection.receive()).stream
            except BaseException:
                self.close()
                raise
            self.seq = envelope.seq
            if kind := envelope.WhichOneof("event"):  # A newer daemon may know more kinds.
                self.kind = kind
                event: TurnEvent = getattr(envelope, kind)
                if isinstance(event, pb.StreamEnd):
                    self.end = event
                    self.close()
                return event
        raise StopAsyncIteration

    async def result(self) -> pb.StreamEnd:
        while self.end is None:
            await anext(self)
        return self.end

    def close(self) -> None:
        self._connection.close()
