"""As much of the Hub's HTTP API as huggingface-hub uses to push and to download, on 127.0.0.1."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

TOKEN = "hf_loopback"
LARGE = (".safetensors", ".png")
REPO = r"([\w.-]+/[\w.-]+?)"


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    titles: dict = field(default_factory=dict)

    def commit(self, files, title="Edit"):
        sha = hashlib.sha1(os.urandom(8)).hexdigest()
        self.commits[sha], self.titles[sha] = files, title
        self.refs["main"] = sha
        return sha

    @property
    def files(self):
        return self.commits[self.refs["main"]]


class Refused(Exception):
    """Holds a status, a message and the Hub's error code."""


class Hub(ThreadingHTTPServer):
    """`refuse` maps a route's name to the status and message that it answers with."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.refuse = {}, {}, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, folder):
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        return self.repos.setdefault(name, Repo()).commit(files)

    def run(self, script, job, home, packages=None):
        """Run a script beside this file against this server. JSON goes in and comes out."""
        home.mkdir()
        env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "TRANSFORMERS_"))}
        env |= {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": packages or "",
        }
        command = [sys.executable, Path(__file__).with_name(script), json.dumps(job, default=str)]
        done = subprocess.run(
            command, env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-4000:]
        assert "custom code" not in done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("POST", "/api/repos/create", "create"),
        ("POST", "/api/validate-yaml", "validate"),
        ("POST", f"/api/models/{REPO}/preupload/main", "preupload"),
        ("POST", f"/{REPO}.git/info/lfs/objects/batch", "batch"),
        ("PUT", r"/blobs/(\w+)", "blob"),
        ("POST", f"/api/models/{REPO}/commit/main", "commit"),
        ("GET", f"/api/models/{REPO}/commits/main", "history"),
        ("GET", f"/api/models/{REPO}/tree/([^/]+)(?:/(.+))?", "tree"),
        ("GET", f"/api/models/{REPO}(?:/revision/(.+))?", "info"),
        ("GET", f"/{REPO}/resolve/([^/]+)/(.+)", "download"),
    )

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.extra, status = {}, 200
        try:
            reply = self.route()
        except Refused as refusal:
            status, message, *code = refusal.args
            reply = {"error": message, "url": f"{self.server.url}/{message}"}
            self.extra |= {"X-Error-Message": message, **dict(zip(["X-Error-Code"], code))}  # noqa: B905
        if not isinstance(reply, bytes):
            reply, self.extra["Content-Type"] = json.dumps(reply).encode(), "application/json"
        self.send_response(status)
        for name, value in {**self.extra, "Content-Length": len(reply)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply)

    do_HEAD = do_POST = do_PUT = do_GET

    def route(self):
        for method, pattern, name in self.ROUTES:
            found = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
            if found and method == self.command.replace("HEAD", "GET"):
                if method == "POST" and self.headers["Authorization"] != f"Bearer {TOKEN}":
                    raise Refused(401, "Invalid credentials in Authorization header")
                if name in self.server.refuse:
                    raise Refused(*self.server.refuse[name])
                return getattr(self, name)(*found.groups())
        raise Refused(404, "No such route")

    def snapshot(self, name, revision):
        if name not in self.server.repos:
            raise Refused(404, "Repository not found", "RepoNotFound")
        repo = self.server.repos[name]
        sha = repo.refs.get(revision or "main", revision)
        if sha not in repo.commits:
            raise Refused(404, "Revision not found", "RevisionNotFound")
        self.extra["X-Repo-Commit"] = sha
        return sha, repo.commits[sha]

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if name in self.server.repos:
            raise Refused(409, name)
        private = asked.get("private") or asked.get("visibility") == "private"
        self.server.repos[name] = Repo(private)
        self.server.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs\n"})
        return {"url": f"{self.server.url}/{name}"}

    def validate(self):
        return {}

    def preupload(self, _):
        def mode(path):
            return "lfs" if path.endswith(LARGE) else "regular"

        paths = [file["path"] for file in json.loads(self.body)["files"]]
        return {"files": [{"path": p, "uploadMode": mode(p), "shouldIgnore": False} for p in paths]}

    def batch(self, _):
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            blob["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def blob(self, oid):
        assert hashlib.sha256(self.body).hexdigest() == oid
        self.server.blobs[oid] = self.body
        return {}

    def commit(self, name):
        head, files = self.snapshot(name, "main")
        files = dict(files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header":
                title = value["summary"]
                if value.get("parentCommit", head) != head:
                    raise Refused(412, "A commit has happened since")
            elif kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        sha = self.server.repos[name].commit(files, title)
        return {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}

    def tree(self, name, revision, folder):
        files = self.snapshot(name, revision)[1]
        if folder:
            raise Refused(404, "Entry not found", "EntryNotFound")

        def entry(path, data):
            large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
            found = {"path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            return found | {"type": "file", "lfs": large if path.endswith(LARGE) else None}

        return [entry(path, data) for path, data in files.items()]

    def history(self, name):
        rest = {"message": "", "authors": [], "date": "2026-01-01T00:00:00.000Z"}
        titles = self.server.repos[name].titles
        return [{"id": sha, "title": title} | rest for sha, title in reversed(titles.items())]

    def info(self, name, revision):
        sha, files = self.snapshot(name, revision)
        siblings = [{"rfilename": path} for path in files]
        private = self.server.repos[name].private
        return {"id": name, "sha": sha, "private": private, "siblings": siblings}

    def download(self, name, revision, path):
        files = self.snapshot(name, revision)[1]
        if path not in files:
            raise Refused(404, "Entry not found", "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha1(files[path]).hexdigest()}"'
        return files[path]

    def log_message(self, *_):
        pass
