"""Three projects from install to commit, with real tools and default settings.

The counts of questions here are the ones in docs/guides/sandbox.md.
"""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.crabtalk.guard.person import write
from tests.crabtalk.rig import until
from tests.fakes.internet import free_port
from tests.fakes.provider import call
from tests.outside import program

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]
NOBODY = 65534


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


WHEEL = "files.pythonhosted.org/greet-1.0-py3-none-any.whl"
TARBALL = "registry.npmjs.org/greet/-/greet-1.0.0.tgz"
MODULE = "proxy.golang.org/example.test/greet/@v/v1.0.0"
NPM_VERSION = {"name": "greet", "version": "1.0.0", "dist": {"tarball": f"https://{TARBALL}"}}
REGISTRIES = {
    "pypi.org/simple/greet/": f'<!DOCTYPE html><a href="https://{WHEEL}">greet</a>'.encode(),
    WHEEL: zipped(
        {
            "greet.py": "WORD = 'hello'\n",
            "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "greet-1.0.dist-info/RECORD": "",
        }
    ),
    "registry.npmjs.org/greet": json.dumps(
        {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": NPM_VERSION}}
    ).encode(),
    TARBALL: tarred(
        {
            "package/package.json": '{"name": "greet", "version": "1.0.0"}',
            "package/index.js": "exports.word = 'hello'",
        }
    ),
    f"{MODULE}.info": b'{"Version": "v1.0.0"}',
    f"{MODULE}.mod": b"module example.test/greet\n",
    f"{MODULE}.zip": zipped(
        {
            "example.test/greet@v1.0.0/go.mod": "module example.test/greet\n",
            "example.test/greet@v1.0.0/greet.go": 'package greet\nconst Word = "hello"\n',
        }
    ),
}
PYTHON_PROJECT = {
    ".gitignore": ".venv\n__pycache__\n",
    "test_app.py": """\
import unittest, greet
class Test(unittest.TestCase):
    def test_word(self):
        self.assertEqual(greet.WORD, "hello")
""",
    "app.py": """\
import os, greet
from wsgiref.simple_server import make_server
def app(environ, start):
    start("200 OK", [])
    return [greet.WORD.encode()]
make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
""",
}
NODE_PROJECT = {
    ".gitignore": "node_modules\n",
    "package.json": '{"scripts": {"test": "node --test", "start": "node app.js"}}',
    "app.test.js": """\
require('node:test')('word', () => require('assert').equal(require('greet').word, 'hello'))
""",
    "app.js": """\
require('http').createServer((_, reply) => reply.end(require('greet').word)).listen(process.env.PORT)
""",  # noqa: E501
}
GO_PROJECT = {
    "go.mod": "module app\n\ngo 1.19\n\nrequire example.test/greet v1.0.0\n",
    "app_test.go": """\
package main
import ("testing"; "example.test/greet")
func TestWord(t *testing.T) { if greet.Word != "hello" { t.Fail() } }
""",
    "app.go": """\
package main
import ("io"; "net/http"; "os"; "example.test/greet")
func main() {
    serve := func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, greet.Word) }
    http.ListenAndServe(":" + os.Getenv("PORT"), http.HandlerFunc(serve))
}
""",
}
# The files, and the commands to install, to test and to serve.
PROJECTS = {
    "python": (
        PYTHON_PROJECT,
        f"[ -d .venv ] || {os.path.realpath(sys.executable)} -m venv .venv; "
        ".venv/bin/pip install greet",
        ".venv/bin/python -m unittest",
        ".venv/bin/python app.py",
    ),
    "node": (
        NODE_PROJECT,
        "rm -rf node_modules; npm install greet --fetch-retries 0",
        "npm test",
        "npm start",
    ),
    "go": (GO_PROJECT, "go mod tidy", "go test", "go run ."),
}


def serve_registries(request):
    content = REGISTRIES.get(request.host + request.path)
    kind = "text/html" if request.host == "pypi.org" else "application/json"
    headers = {"Content-Type": kind, "Cache-Control": "public, max-age=300"}
    return (200, headers, content) if content else (404, {}, b"")


def wait_for(port):
    with socket.socket() as probe:
        until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        wait_for(port)
        yield f"redis-cli -p {port} incrby visits 42", port
        server.terminate()


@pytest.fixture
def postgres():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(installed[-1] if installed else program("initdb")).parent
    port, user = free_port(), NOBODY if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/var/tmp") as data:
        shutil.chown(data, user or os.getuid())
        options = {"user": user, "cwd": data, "env": {}, "stdout": subprocess.DEVNULL}
        subprocess.run([programs / "initdb", "-NU", "ann", "-A", "trust", "db"], **options)
        command = [programs / "postgres", "-D", "db", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, **options) as server:
            is_ready = [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port)]
            until(lambda: subprocess.run(is_ready).returncode == 0)
            yield f"psql -h localhost -p {port} -U ann -tAc 'select 6 * 7' postgres", port
            server.terminate()


@pytest.mark.parametrize(
    ("language", "database", "registry"),
    [
        ("python", "postgres", "pypi.org:443"),
        ("node", "redis", "registry.npmjs.org:443"),
        ("go", "redis", "proxy.golang.org:443"),
    ],
)
async def test_a_project_takes_two_questions_and_then_none(
    person, rig, internet, request, monkeypatch, language, database, registry
):
    files, install, test, serve = PROJECTS[language]
    program({"python": "psql", "node": "npm", "go": "go"}[language])
    query, database_port = request.getfixturevalue(database)
    internet.serve = serve_registries
    for name, text in files.items():
        write(rig.work / name, text)
    write(person.home / ".config/go/env", "GONOSUMDB=example.test\n")
    person.make_repository()
    monkeypatch.setenv("PORT", str(port := free_port()))

    def step(command):
        return call("bash", command=f"({command}) && echo worked", timeout=240)

    results = await person.run(
        step(install),
        step(test),
        call("bash", command=serve, background=True),
        step("curl -s --retry 60 --retry-delay 1 --retry-connrefused localhost:$PORT"),
        step(query),
        step("git add -A && git commit -qm Second"),
        answers=["always", "always"],
    )
    assert all(result.endswith("worked\n") for result in results[:2] + results[3:]), results
    assert results[4] == "42\nworked\n"
    with urllib.request.urlopen(f"http://localhost:{port}/") as reply:
        assert reply.read() == b"hello"
    assert person.sh("git log -1 --format='%an: %s'; git status -s") == "Ann: Second\n"
    assert [each.target for each in person.asked] == [registry, f"localhost:{database_port}"]

    await rig.client().kill(person.session)
    results = await person.run(step(install), step(test), step(query), answers=[], new=True)
    assert all(result.endswith("worked\n") for result in results), results
    downloads = [r for r in internet.requests if r.path.endswith((".whl", ".tgz", ".zip"))]
    assert len(downloads) == 1
