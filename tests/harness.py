"""Running `tercet` as users do, and reading what it leaves."""

import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from safetensors.torch import load_file

from tercet.jobs import workers

ROOT = Path(__file__).parents[1]

# Each command is a process of its own, forked from one that has the imports done.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *workers.PRELOADED,
        "tercet.cli.train",
        "tercet.jobs.study",
        "tercet.jobs.preflight",
        "tercet.cli.main",
        "hydra_plugins.hydra_submitit_launcher.submitit_launcher",
        "tercet.studies.report",
        "torch.distributed.checkpoint.state_dict",
    ]
)

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
SMALL = [
    "model.d_model=32",
    "model.n_heads=2",
    "model.n_layers=1",
    "model.d_ff=64",
    "tokenizer.vocab_size=450",
    "data.batch_tokens=200",
    "data.length=48",
    "trainer.accelerator=cpu",
    "logger=none",
]
BRIEFLY = ["trainer.max_steps=150", "optim.lr=0.04"]
"""Enough for such a model to learn something."""


class Command:
    def __init__(self, *arguments, cwd=None, env=None, stdin=b"", gpu=None):
        """`gpu` names a card of `fake_gpu` for it to find."""
        self._streams = tempfile.TemporaryDirectory()
        Path(self._streams.name, "0").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        settings = (list(map(str, arguments)), str(cwd or Path.cwd()), os.environ | (env or {}), self._streams.name)
        self.process = PROCESSES.Process(target=_main, args=(*settings, gpu))
        self.process.start()

    @property
    def stdout(self):
        return self._read("1")

    @property
    def stderr(self):
        return self._read("2")

    @property
    def code(self):
        return self.process.exitcode

    def wait(self, seconds=600):
        self.process.join(seconds)
        if self.code is None:
            self.kill()
            raise TimeoutError(self.stderr)
        return self

    def succeeded(self):
        assert self.wait().code == 0, self.stderr
        return self

    def refused(self):
        """The one message with which it failed."""
        assert self.wait().code not in (0, None), self.stdout
        assert "Traceback" not in self.stderr, self.stderr
        [message] = [line for line in self.stderr.splitlines() if line.startswith("Error")]
        return message

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        """Kill it and all that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()

    def _read(self, name):
        path = Path(self._streams.name, name)
        return path.read_text(encoding="utf-8") if path.exists() else ""


def _main(arguments, cwd, env, streams, gpu):
    from tercet.cli.main import main

    gc.freeze()
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may be running under nohup.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, flags in enumerate([os.O_RDONLY, os.O_WRONLY | os.O_CREAT, os.O_WRONLY | os.O_CREAT]):
        os.dup2(os.open(Path(streams, str(number)), flags), number)
    sys.stdin = os.fdopen(0, closefd=False)
    if gpu:
        import fake_gpu

        fake_gpu.install(gpu)
    _fork_server()
    main(arguments)


def _fork_server():
    """This process is still as clean as a new one, and so spares each command the imports of its workers' server."""
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        workers.serve(theirs.detach())
    theirs.close()
    workers.SERVER.connect = lambda: ours


def train(output_dir, *overrides, **settings):
    return Command("train", *SMALL, f"output_dir={output_dir}", *overrides, **settings)


def runs(root):
    # Unlike rglob, os.walk passes over a folder that a live run removes meanwhile.
    found = (Path(folder) for folder, _, files in os.walk(root) if "result.json" in files)
    return sorted(folder for folder in found if ".replaced" not in folder.parts)


def only_run(root):
    [run] = runs(root)
    return run


def result(run):
    return json.loads((run / "result.json").read_text())


def rows(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def curve(run):
    """What is logged, but for the times."""
    return [{k: v for k, v in row.items() if k not in ("seconds", "perf/tokens_per_second")} for row in rows(run)]


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def same_bits(run, other):
    return (run / "model/model.safetensors").read_bytes() == (other / "model/model.safetensors").read_bytes()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


def reached(root, step):
    """An unfinished run below `root` that has logged `step`, if there is one."""
    with suppress(OSError):
        for run in runs(root):
            if any(row["step"] >= step for row in rows(run)) and result(run)["status"] != "finished":
                return run
    return None


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in tasks for child in path.read_text().split()]


def workers_of(pid):
    return [worker for server in children(pid) for worker in children(server)]


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
