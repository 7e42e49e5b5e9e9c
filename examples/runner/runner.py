"""Runs the Python code of each POST in a sandbox of its own, and answers with its output and the files that it leaves in out/."""

import base64
import json
import os
import secrets
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAX_CODE_BYTES = 1 << 20
MAX_FILES = 10
MAX_FILE_BYTES = 1 << 20

with open(os.environ["ZAROZ_DIR"] + "/unit.json") as unit:
    UNITS = f"{os.environ['ZAROZ_API_URL']}/v1/namespaces/{json.load(unit)['namespace']}/workloads/box/units"


def call(method, route, body=None, limit=None, **query):
    with open(os.environ["ZAROZ_DIR"] + "/credentials/token") as token:  # it changes, so read it for each call
        headers = {"Authorization": "Bearer " + token.read().strip()}
    if isinstance(body, dict):
        body = json.dumps(body).encode()
    request = urllib.request.Request(f"{UNITS}{route}?{urllib.parse.urlencode(query)}", body, headers, method=method)
    with urllib.request.urlopen(request) as answer:
        return answer.read(limit)


def run(code):
    key = "run-" + secrets.token_hex(8)
    # The time to live removes the sandbox even if this service dies first.
    call("POST", "", {"key": key, "ttl_seconds": 120, "on_expiry": "delete"})
    try:
        call("PUT", f"/{key}/files", code, path="main.py")  # it waits for the container to start
        call("POST", f"/{key}/files/folder", path="out")
        result = json.loads(call("POST", f"/{key}/commands", {"command": ["python3", "main.py"], "timeout_seconds": 30}))
        files = {}
        for entry in json.loads(call("GET", f"/{key}/files/entries", path="out"))["entries"][:MAX_FILES]:
            if entry["type"] == "file":
                content = call("GET", f"/{key}/files", limit=MAX_FILE_BYTES + 1, path=entry["path"])
                too_large = len(content) > MAX_FILE_BYTES  # null, so that nobody takes its start for the whole
                files[entry["name"]] = None if too_large else base64.b64encode(content).decode()
        return {name: result.get(name) for name in ("exit_code", "killed", "stdout", "stderr")} | {"files": files}
    finally:
        call("DELETE", f"/{key}")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_CODE_BYTES:
            self.send_error(413, "send at most 1 MiB of code, with its length")
            return
        try:
            status, body = 200, json.dumps(run(self.rfile.read(int(length)))).encode()
        except urllib.error.HTTPError as refusal:
            status, body = 502, refusal.read()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("", 8080), Handler).serve_forever()
