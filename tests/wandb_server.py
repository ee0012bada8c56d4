"""A stand-in for the W&B service on the loopback address, for what offline mode cannot show.

It answers the real client just well enough for online runs, `wandb sync`, saving a dashboard and `wandb agent`.
"""

import gzip
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ENTITY = "tester"
SWEEP = f"{ENTITY}/tercet/sweep1"
"""What to give `wandb agent`."""


@dataclass
class UploadedRun:
    fields: dict = field(default_factory=dict)
    """What the client said of the run, under its own names: groupName, jobType, displayName, modelName (project)."""
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    exit_code: int | None = None


class WandbServer:
    """Set `down` to have requests go unanswered, and `refusal` to an HTTP status and a reason to have runs refused.

    Set `stalls_artifacts` to have only the files of artifacts go unanswered.
    `sweep` is a sweep's config, and `trials` what its agent is handed.
    """

    def __init__(self, sweep=None, trials=()):
        self.operations = []
        self.received = b""
        """Every request's address, headers and body."""
        self.artifacts = defaultdict(dict)
        """For each type of artifact, the content of its files by their names."""
        self.runs = defaultdict(UploadedRun)
        self.views = []
        self.sweep, self.trials = sweep or {}, list(trials)
        self.down = False
        self.stalls_artifacts = False
        self.refusal = None
        self._handed_out = 0
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.service = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def environment(self, home, logged_in=True):
        """The variables that keep a client to this server and to the folder `home`."""
        folders = ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR")
        return dict.fromkeys(folders, str(home)) | {
            "NETRC": f"{home}/.netrc",
            "WANDB_DATA_DIR": "",
            "NO_PROXY": "127.0.0.1",
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40 if logged_in else "",
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
        }

    def answer(self, path, headers, body):
        """Return the reply to a request, or None during an outage."""
        if self.down or (self.stalls_artifacts and path.startswith("/artifact/")):
            self._closing.wait()
            return None
        with self._lock:
            self.received += f"\n{unquote(path)}\n{headers}".encode() + body
            if path == "/graphql":
                request = json.loads(body)
                operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
                self.operations.append(operation)
                if self.refusal and operation == "UpsertBucket":
                    return {"status": self.refusal[0], "errors": [{"message": self.refusal[1]}], "data": None}
                return {"data": self._graphql(operation, request.get("variables") or {})}
            if path.endswith("/file_stream"):
                self.operations.append("file_stream")
                self._stream(self.runs[path.split("/")[-2]], json.loads(body))
            elif path.startswith("/upload/"):
                _, _, run_id, name = path.split("/", 3)
                self.runs[run_id].files[unquote(name)] = body
            elif path.startswith("/artifact/"):
                _, _, kind, name = path.split("/", 3)
                self.artifacts[kind][unquote(name)] = body
            return {}

    def _graphql(self, operation, variables):
        match operation:
            case "Viewer" | "GetViewer":
                return {"viewer": {"id": "user", "entity": ENTITY, "username": ENTITY, "teams": {"edges": []}}}
            case "UpsertBucket":
                return self._upsert_run(variables)
            case "RunResumeStatus":
                return self._resume_status(variables["name"])
            case "CreateRunFiles":
                run_id = variables["run"]
                files = [
                    {"name": name, "uploadUrl": f"{self.url}/upload/{run_id}/{quote(name)}"}
                    for name in variables["files"]
                ]
                return {"createRunFiles": {"runID": run_id, "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": None}
            case "CreateArtifact":
                kind = variables["input"]["artifactTypeName"]
                artifact = {"id": kind, "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest":
                manifest = {"id": "manifest", "file": self._artifact_file("manifest", variables["artifactID"])}
                return {"createArtifactManifest": {"artifactManifest": manifest}}
            case "UpdateArtifactManifest":
                manifest = {"id": "manifest", "file": self._artifact_file("manifest", variables["digest"])}
                return {"updateArtifactManifest": {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                files = variables["input"]["artifactFiles"]
                edges = [{"node": self._artifact_file(file["artifactID"], file["name"])} for file in files]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": ""}}}
            case "UpsertView2":
                self.views.append(variables | {"spec": json.loads(variables["spec"])})
                return {"upsertView": {"view": {"id": "view", "name": variables["name"]}, "inserted": True}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": json.dumps(self.sweep), "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                commands = [] if json.loads(variables["runState"]) else [self._next_command()]
                return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        return {}

    def _artifact_file(self, kind, name):
        url = f"{self.url}/artifact/{kind}/{quote(name)}"
        return {"id": name, "uploadUrl": url, "uploadHeaders": [], "artifact": {"id": kind}}

    def _upsert_run(self, variables):
        run_id = variables.get("name") or variables["id"]
        run = self.runs[run_id]
        run.fields |= {name: value for name, value in variables.items() if value is not None}
        config = json.loads(variables.get("config") or "{}")
        run.config |= {key: entry["value"] for key, entry in config.items() if key != "_wandb"}
        project = {"name": run.fields.get("project"), "entity": {"name": run.fields.get("entity") or ENTITY}}
        bucket = {"id": run_id, "name": run_id, "displayName": run.fields.get("displayName"), "project": project}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def _resume_status(self, run_id):
        if run_id not in self.runs:
            return {"model": {"bucket": None}}
        run = self.runs[run_id]
        bucket = {
            "id": run_id,
            "name": run_id,
            "config": run.fields.get("config", "{}"),
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": {}}',  # The client takes telemetry as the sign that a run has started.
        }
        return {"model": {"bucket": bucket}}

    def _next_command(self):
        if self._handed_out == len(self.trials):
            return {"type": "exit"}
        arguments = {key: {"value": value} for key, value in self.trials[self._handed_out].items()}
        self._handed_out += 1
        run_id = f"trial{self._handed_out}"
        return {"type": "run", "run_id": run_id, "program": self.sweep.get("program"), "args": arguments}

    @staticmethod
    def _stream(run, request):
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            start, rows = history["offset"], [json.loads(line) for line in history["content"]]
            run.history[start : start + len(rows)] = rows
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if request.get("complete"):
            run.exit_code = request.get("exitcode")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = self.server.service.answer(self.path, self.headers, body)
        if answer is not None:
            self.send_response(answer.pop("status", 200))
            reply = json.dumps(answer).encode()
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
