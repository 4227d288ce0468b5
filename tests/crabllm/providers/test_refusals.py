"""Errors of hosted services whose status alone would mislead."""

import pytest

from crabllm import Fault
from tests.crabllm.served import provider
from tests.fakes.provider import Raw, gemini
from tests.fakes.provider.script import Say, sse

BAD_CALL = {
    "message": "Failed to call a function. Please adjust your prompt.",
    "type": "invalid_request_error",
    "code": "tool_use_failed",
    "failed_generation": "<function=read>",
}
SPENDING_LIMITS = [
    (400, {"message": "You have reached your specified workspace API usage limits."}),
    (429, {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}),
    (429, {"message": "No.", "code": "organization_spend_limit_exceeded"}),
    (429, {"message": "No.", "code": "project_spend_limit_exceeded"}),
    (429, {"message": "No.", "code": "api_key_spend_limit_exceeded"}),
    (429, {"message": "No.", "code": "organization_usage_limit_exceeded"}),
    (429, {"message": "No.", "code": "credit_balance_exhausted"}),
]
RETIRED = [
    (410, {"message": "The model 'm' has reached its end of life and is no longer available."}),
    (400, {"message": "Unable to access non-serverless model m.", "code": "model_not_available"}),
    (400, {"message": "The model `m` has been decommissioned.", "code": "model_decommissioned"}),
]


@pytest.mark.parametrize(("status", "error"), SPENDING_LIMITS)
async def test_a_spending_limit_is_not_retried_and_names_the_mend(serve, fake, status, error):
    served = await serve({"up": provider("chat", fake)})
    fake.script(Raw.json({"error": error}, status))
    await served.post("chat")
    failure = (await served.outcomes.get()).error
    assert (failure.fault, len(fake.requests)) == (Fault.QUOTA, 1)
    assert "raise the spending limit" in failure.message


@pytest.mark.parametrize(("status", "error"), [*SPENDING_LIMITS[:2], *RETIRED])
async def test_a_limit_or_a_retired_model_gives_way_to_the_fallback(serve, fake, status, error):
    served = await serve({"up": provider("chat", fake)}, fallback={"m": ("other",)})
    fake.script(Raw.json({"error": error}, status), "ok")
    assert (await served.ask("chat")).text == "ok"
    assert [request.body["model"] for request in fake.requests] == ["m", "other"]


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize("in_stream", [False, True])
async def test_a_malformed_call_at_groq_is_asked_for_again_and_then_elsewhere(
    serve, fake, client, in_stream
):
    served = await serve({"groq": provider("chat", fake)}, fallback={"m": ("other",)})
    failure = Raw.json({"error": BAD_CALL}, 400)
    if in_stream:
        failure = Raw(sse({"error": BAD_CALL | {"status_code": 400}}, "error"))
    fake.script(failure, failure, failure, "ok")
    assert (await served.ask(client, stream=True)).text == "ok"
    assert [request.body["model"] for request in fake.requests] == ["m", "m", "m", "other"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_that_gemini_would_continue_is_kept_as_cut_short(serve, fake, stream):
    served = await serve({"up": provider("gemini", fake)})
    reply = gemini.whole(Say("The first part"))
    reply["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "AAAA"}
    fake.script(Raw(sse(reply)) if stream else Raw.json(reply))
    answer = await served.ask("chat", stream=stream)
    assert (answer.text, answer.stop, len(fake.requests)) == ("The first part", "length", 1)
