"""OpenTelemetry spans: one for each turn, with one inside it for each tool call.

They hold no arguments, results or message text.
"""

import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, StatusCode, set_span_in_context

from crabtalk.agent.events import TurnEnded
from crabtalk.guard.audit import Row


class Spans:
    """Sends turns and tool calls to the OpenTelemetry endpoint."""

    def __init__(self) -> None:
        self._provider = TracerProvider(resource=Resource.create({"service.name": "crabtalk"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=3)))
        self._tracer = self._provider.get_tracer("crabtalk")
        self._turns: dict[int, Span] = {}

    def begin_turn(self, session: int, agent: str, model: str) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": str(session),
            "gen_ai.request.model": model,
        }
        self._turns[session] = self._tracer.start_span(
            f"invoke_agent {agent}", attributes=attributes
        )

    def end_turn(self, session: int, ended: TurnEnded) -> None:
        span = self._turns.pop(session)
        span.set_attribute("gen_ai.usage.input_tokens", ended.usage.prompt)
        span.set_attribute("gen_ai.usage.output_tokens", ended.usage.output)
        span.set_attribute("crabtalk.stop", ended.stop)
        span.set_attribute("crabtalk.cost_usd", ended.cost_usd)
        span.set_status(StatusCode.ERROR if ended.stop == "error" else StatusCode.UNSET)
        span.end()

    def tool(self, row: Row) -> None:
        turn = self._turns.get(row.session)
        span = self._tracer.start_span(
            f"execute_tool {row.tool}",
            context=set_span_in_context(turn) if turn else None,
            start_time=time.time_ns() - row.duration_ms * 1_000_000,
            attributes={
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": row.tool,
                "gen_ai.tool.call.id": row.call_id,
                "crabtalk.decision": row.decision,
            },
        )
        span.set_status(StatusCode.UNSET if row.outcome == "ok" else StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
