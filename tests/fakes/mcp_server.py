"""An MCP server on standard input and output, which can be made to misbehave.

It takes its tools from the JSON file named first, and logs what happens beside that file.
"""

import json
import os
import subprocess
import sys
from pathlib import Path


def note(**event):
    with Path(sys.argv[1]).with_suffix(".log").open("a") as log:
        log.write(json.dumps(event) + "\n")


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    quiet = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    child = subprocess.Popen(["sleep", "120"], **quiet).pid if os.environ.get("CHILD") else 0
    note(started=os.getpid(), child=child)
    print("A banner, which is not JSON.", flush=True)
    for message in map(json.loads, sys.stdin):
        method, params = message.get("method"), message.get("params") or {}
        note(method=method)
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "f", "version": "1"}}
            say(id=message["id"], result={"protocolVersion": params["protocolVersion"], **about})
        elif method == "tools/list":
            say(id=message["id"], result={"tools": json.loads(Path(sys.argv[1]).read_text())})
        elif method == "tools/call":
            answer(message["id"], params["name"], params.get("arguments", {}))
        elif "id" in message:
            say(id=message["id"], error={"code": -32601, "message": "Unknown method"})


def answer(request, name, arguments):
    if name == "crash":
        sys.exit("Out of cheese.")
    if name == "announce":
        say(method="notifications/tools/list_changed")
    if "raw" in arguments:
        print(f'{{"id": {json.dumps(request)}, "result": {arguments["raw"]}}}', flush=True)
    elif name != "hang":
        text = json.dumps([name, dict(os.environ) if name == "env" else arguments])
        say(
            id=request,
            result=arguments.get("result") or {"content": [{"type": "text", "text": text}]},
        )


if __name__ == "__main__":
    serve()
