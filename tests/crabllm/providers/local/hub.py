"""Hugging Face and GitHub's releases on loopback, with the faults of a real download."""

import hashlib
import io
import json
import platform
import struct
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import numpy as np

from crabllm.providers.local.models import LAST_RESORT

SUFFIXES = ("ubuntu-vulkan-x64", "ubuntu-x64", "ubuntu-arm64", "macos-arm64", "macos-x64")


def gguf(window=8192, weights=b""):
    """A header in which the context length follows values that must be skipped."""

    def text(value):
        return struct.pack("<Q", len(value)) + value

    pairs = [
        text(b"general.architecture") + struct.pack("<I", 8) + text(b"llama"),
        text(b"general.tags") + struct.pack("<IIQ", 9, 8, 2) + text(b"one") + text(b"two"),
        text(b"general.sampling.temp") + struct.pack("<If", 6, 0.5),
        text(b"llama.context_length") + struct.pack("<II", 4, window),
    ]
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(pairs)) + b"".join(pairs) + weights


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.listings = {}
        self.blobs = {}
        self.ranges = []
        """The first byte asked for, in each request for a file."""
        self.cuts = []
        """For the next requests, how many bytes to send before hanging up."""
        self.stall_at = None
        self.stalled = threading.Event()
        self.go_on = threading.Event()
        self.honours_ranges = True
        self.cdn = self
        """The server that a request for a file is redirected to."""
        self.token = None
        """What every request must bear, if the models are gated."""
        self.is_limiting = False
        self.authorizations = []

    def add(self, repository, name, content, lfs=True):
        oid = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        entry = {"type": "file", "path": name, "size": len(content), "oid": oid}
        if lfs:
            entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(content).hexdigest()}}
        self.listings.setdefault(f"/api/models/{repository}/tree/main", []).append(entry)
        self.blobs[f"/{repository}/resolve/main/{name}"] = content

    def add_to_ollama(self, name, tag, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        kinds = {"template": "sha256:" + "0" * 64, "model": digest}
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": d, "size": len(content)}
            for kind, d in kinds.items()
        ]
        self.listings[f"/v2/library/{name}/manifests/{tag}"] = {"layers": layers}
        self.blobs[f"/v2/library/{name}/blobs/{digest}"] = content

    def release(self, tag, program):
        """Only this machine's archive holds `program`."""
        system = {"Linux": "ubuntu", "Darwin": "macos"}[platform.system()]
        ours = f"{system}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"
        assets = []
        for suffix in SUFFIXES:
            name = f"llama-{tag}-bin-{suffix}.tar.gz"
            content = _archive(f"llama-{tag}/llama-server", program if suffix == ours else b"\0")
            self.blobs[f"/download/{name}"] = content
            digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
            url = f"{self.url}/download/{name}"
            assets.append(
                {"name": name, "size": len(content), "digest": digest, "browser_download_url": url}
            )
        self.listings[f"/repos/ggml-org/llama.cpp/releases/tags/{tag}"] = {"assets": assets}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()


def publish_safetensors(hub, dtype="BF16", model=LAST_RESORT, model_type="llama"):
    """One projection, each of whose rows holds its own number, and one norm."""
    rows = np.repeat(np.arange(32, dtype=np.float32), 32).reshape(32, 32)
    tensors = [("model.layers.0.self_attn.q_proj.weight", rows), ("model.norm.weight", rows[:, 0])]
    for number, file in enumerate(model.safetensors):
        share = tensors[number :: len(model.safetensors)]
        hub.add(model.repository, file, _safetensors(share, dtype))
    config = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 4}
    config |= {"num_hidden_layers": 1, "intermediate_size": 32, "max_position_embeddings": 2048}
    config |= {"rope_theta": 1e4, "rms_norm_eps": 1e-5, "vocab_size": 4}
    config |= {"model_type": model_type, "bos_token_id": 0, "eos_token_id": 0}
    tokenizer = {"model": {"vocab": {"a": 1, "<end>": 0, "aa": 2}, "merges": [["a", "a"]]}}
    tokenizer["added_tokens"] = [
        {"id": 0, "content": "<end>", "special": True},
        {"id": 3, "content": "<tool_call>", "special": False},
    ]
    hub.add(model.repository, "config.json", json.dumps(config).encode(), lfs=False)
    hub.add(model.repository, "tokenizer.json", json.dumps(tokenizer).encode(), lfs=False)


def _safetensors(tensors, dtype):
    index, data = {}, b""
    for name, tensor in tensors:
        bits = (tensor.copy().view(np.uint32) >> 16).astype(np.uint16).tobytes()
        span = [len(data), len(data) + len(bits)]
        index[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": span}
        data += bits
    head = json.dumps(index).encode().ljust(512)
    return len(head).to_bytes(8, "little") + head + data


def _archive(name, content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(content), 0o755
        tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        bearing = self.headers.get("authorization")
        hub.authorizations.append(bearing)
        if hub.token and bearing != f"Bearer {hub.token}":
            return self.begin(401, {})
        if hub.is_limiting:
            return self.begin(429, {})
        if self.path.startswith("/api/models?"):
            asked = dict(parse_qsl(self.path.partition("?")[2]))
            names = [path[12:-10] for path in hub.listings if path.startswith("/api/models/")]
            kind = asked.get("author") or asked["filter"]
            hits = [n for n in names if kind in n.lower() and asked.get("search", "") in n.lower()]
            hub.listings[self.path.removeprefix("/")] = [{"id": n, "downloads": 1200} for n in hits]
            self.path = self.path.removeprefix("/")
        if self.path in hub.listings:
            body = json.dumps(hub.listings[self.path]).encode()
            self.begin(200, {"content-length": len(body)})
            self.wfile.write(body)
        elif self.path in hub.blobs:
            self.begin(302, {"location": f"{hub.cdn.url}/cdn{self.path}"})
        elif self.path.removeprefix("/cdn") in hub.blobs:
            with suppress(ConnectionError):
                self.send_blob(hub, hub.blobs[self.path.removeprefix("/cdn")])
        else:
            self.begin(403, {})
        return None

    def send_blob(self, hub, content):
        start = int(self.headers.get("range", "bytes=0-")[6:-1])
        hub.ranges.append(start)
        partial = start and hub.honours_ranges
        body = content[start:] if partial else content
        self.begin(206 if partial else 200, {"content-length": len(body)})
        if hub.stall_at is not None:
            stall_at, hub.stall_at = hub.stall_at, None
            self.wfile.write(body[:stall_at])
            hub.stalled.set()
            hub.go_on.wait()
            body = body[stall_at:]
        self.wfile.write(body[: hub.cuts.pop(0)] if hub.cuts else body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
