"""A small Hugging Face hub on loopback, with branches that move, faults and gated models."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

TOKEN = "hf_welcome"
INFO = re.compile(r"/api/models/(?P<name>[^/]+/[^/?]+)(/revision/(?P<revision>[^?]+))?")
FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


def etag(file, data):
    if file.endswith((".safetensors", ".onnx", ".pt", ".pth", ".bin")):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.cache = f"http://127.0.0.1:{self.server_port}", cache
        self.commits, self.refs = {}, {}
        self.gated, self.private = set(), set()
        self.faults = []  # each is [a pattern for "METHOD path", status, headers, times left]
        self.requests = []
        self.etag = etag

    def push(self, name, files, branch="main"):
        commit = hashlib.sha1(repr((name, len(self.commits))).encode()).hexdigest()
        self.commits[name, commit] = {
            file: data if isinstance(data, bytes) else json.dumps(data).encode()
            for file, data in files.items()
        }
        self.refs[name, branch] = commit
        return commit

    def fail(self, pattern, status, times=10**9, headers=None):
        """A status of None hangs up."""
        self.faults.append([pattern, status, headers or {}, times])

    def answer(self, method, path, token):
        self.requests.append(request := f"{method} {path}")
        for fault in self.faults:
            if fault[3] and re.search(fault[0], request):
                fault[3] -= 1
                return fault[1], fault[2], b"<html>Sorry</html>"
        if not (asked := INFO.fullmatch(path) or FILE.fullmatch(path)):
            return 404, {}, b""
        name, revision = asked["name"], unquote(asked["revision"] or "main")
        is_let_in = token == f"Bearer {TOKEN}"
        if name not in dict(self.commits.keys()) or (name in self.private and not is_let_in):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        commit = self.refs.get((name, revision), revision)
        if (files := self.commits.get((name, commit))) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if asked.re is INFO:
            info = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
            return 200, {}, json.dumps(info).encode()
        if name in self.gated and not is_let_in:
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        data = files[file := unquote(asked["file"])]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{self.etag(file, data)}"'}, data


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        token = self.headers["Authorization"]
        status, headers, body = self.server.answer(self.command, self.path, token)
        if status:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub(folder):
    """Points this process and its children at a new hub, with empty caches in `folder`."""
    with MockHub(folder / "hub") as hub, pytest.MonkeyPatch.context() as patch:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_TOKEN_PATH", str(folder / "token"))
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HOME", str(folder))
        patch.setenv("HF_HUB_CACHE", str(hub.cache))
        patch.setenv("OMNI_RAY_CACHE", str(folder / "own"))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "OMNI_RAY_HUB_RETRY_SECONDS"):
            patch.delenv(name, raising=False)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
