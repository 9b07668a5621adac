"""A stand-in for Hugging Face's hub, for gated models, moving branches and cut downloads."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standInTokenThatOpensGatedModels"
_API = re.compile(
    r"/api/models/(?P<model>[^/]+/[^/]+)(?:/(?P<what>revision|tree)/(?P<revision>.+))?"
)
_FILE = re.compile(r"/(?P<model>[^/]+/[^/]+)/(?P<what>resolve)/(?P<revision>[^/]+)/(?P<name>.+)")
_SMALLEST_IN_LFS = 1000


class Hub:
    def __init__(self, port):
        self.port = port
        self.commits, self.refs, self.gated = {}, {}, set()
        self.sent = Counter()  # bytes, by the file's name
        self.bytes_until_outage = None  # then each download is refused
        self.ignores_ranges = self.is_down = self.flips_bits = False

    def publish(self, model, files, *names):
        """Make a commit with these files, point these branches or tags to it, and return its id."""
        commit = hashlib.sha1(repr((model, files)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(model, {}).update(dict.fromkeys([commit, *names], commit))
        return commit


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), None) as server:
        hub = Hub(server.server_port)
        server.RequestHandlerClass = partial(_Handler, hub)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()


def _entry(name, content):
    git_id = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_id}
    if len(content) >= _SMALLEST_IN_LFS:
        digest = hashlib.sha256(content).hexdigest()
        entry |= {"oid": "0" * 40, "lfs": {"oid": digest, "size": len(content), "pointerSize": 130}}
    return entry


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, hub, *arguments):
        self.hub = hub
        with suppress(ConnectionError):
            super().__init__(*arguments)

    def do_GET(self):
        hub, path = self.hub, unquote(urlsplit(self.path).path)
        asked = _API.fullmatch(path) or _FILE.fullmatch(path)
        if hub.is_down or not asked:
            return self._answer(503 if hub.is_down else 404)
        model = asked["model"]
        if model not in hub.refs:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        if not (commit := hub.refs[model].get(asked["revision"] or "main")):
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if asked["what"] == "tree":
            return self._json([_entry(*each) for each in files.items()])
        if asked["what"] != "resolve":
            return self._json({"id": model, "sha": commit, "gated": model in hub.gated and "auto"})
        if model in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._answer(403, {"X-Error-Code": "GatedRepo"})
        return self._file(commit, asked["name"], files[asked["name"]])

    do_HEAD = do_GET

    def _file(self, commit, name, content):
        hub, entry = self.hub, _entry(name, content)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{entry.get("lfs", entry)["oid"]}"'}
        if self.command == "HEAD":
            return self._answer(200, headers, length=len(content))
        if hub.bytes_until_outage == 0:
            return self._answer(502)
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(asked[1]) if asked and not hub.ignores_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self._answer(206 if start else 200, headers, length=len(content) - start)
        body = content[start:][: hub.bytes_until_outage]
        if hub.bytes_until_outage:
            hub.bytes_until_outage -= len(body)
        hub.sent[name] += len(body)
        return self.wfile.write(body.swapcase() if hub.flips_bits else body)

    def _json(self, value):
        body = json.dumps(value).encode()
        self._answer(200, {"Content-Type": "application/json"}, length=len(body))
        self.wfile.write(body)

    def _answer(self, status, headers=(), *, length=0):
        self.send_response(status)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
