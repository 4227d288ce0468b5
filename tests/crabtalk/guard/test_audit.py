import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.crabtalk.rig import until
from tests.fakes.provider import Call, Fail, Say, call, use

KEY = "sk-fake-key-0123456789"


def test_every_call_is_on_record_with_its_rule_and_without_secrets(rig, fake):
    rig.configure(extra='[permissions]\ndeny = ["bash(rm:*)"]')
    (rig.work / "f").write_text(f"key={KEY}")
    calls = [
        call("read", path="f"),
        call("bash", command=f"rm -r {KEY}"),
        call("call_tool", name="todo", arguments={"items": ["a"]}),
        Call("write", "{oops"),
    ]
    fake.script(Say(calls=calls), "ok")
    rig.cli("run", "go")
    assert rig.results()[0] == "1\tkey=[redacted]"
    rig.kill_daemon()

    rows = json.loads(rig.cli("audit", "--session", 1, "--turn", 1, "--json").stdout)
    assert [(row["tool"], row["decision"], row["outcome"]) for row in rows] == [
        ("read", "allowed", "ok"),
        ("bash", "denied", "not run"),
        ("todo", "allowed", "ok"),
        ("write", "invalid", "not run"),
    ]
    assert "bash(rm:*)" in rows[1]["rule"]
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(0.002)
    assert KEY not in str(rows)
    assert len(rig.cli("audit", "--call", rows[1]["call_id"]).stdout.splitlines()) == 2


def test_a_secret_in_an_error_does_not_reach_the_log(rig, fake):
    fake.aside = lambda received: (
        (b"Give this" in received.raw and Fail(400, "token-in-the-env")) or None
    )
    fake.script("ok")
    rig.cli("run", "go", env={"BOT_TOKEN": "token-in-the-env"})
    until(lambda: "no title for session 1" in rig.home.log.read_text())
    rig.cli("--stop")
    assert "token-in-the-env" not in rig.home.log.read_text()


def test_spans_reach_a_collector_without_content(rig, fake):
    service = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        fake.script(use("glob", pattern="private*"), "ok")
        endpoint = f"http://127.0.0.1:{server.server_port}"
        rig.cli("run", "go", env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        rig.cli("--stop")
        server.shutdown()
    exported = service.ExportTraceServiceRequest.FromString(b"".join(bodies))
    tool, turn = (
        s for r in exported.resource_spans for scope in r.scope_spans for s in scope.spans
    )
    assert (tool.name, turn.name) == ("execute_tool glob", "invoke_agent crab")
    assert tool.parent_span_id == turn.span_id
    assert b"private" not in b"".join(bodies)
