"""What `scripts/gpu-check` runs: the most telling checks first, each printed as it ends, and then a table of all."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).parents[1]
SECONDS = 580  # With the wheels' installation, under ten minutes.
TOY = "model.d_model=32 model.n_heads=2 model.n_layers=1 model.d_ff=64 data.batch_tokens=200 data.length=48"


class CheckError(Exception):
    pass


class Checks:
    """Each check yields lines of "what: result", or raises."""

    def __init__(self, cpu: bool, folder: Path) -> None:
        self.cpu, self.folder, self.deadline = cpu, folder, time.monotonic() + SECONDS
        self.settings = ["trainer.devices=1", *(["trainer.accelerator=cpu", *TOY.split()] if cpu else [])]
        self.settings += [] if cpu else ["trainer.accelerator=gpu"]
        self.env = os.environ | {"TERCET_CACHE": str(folder / "cache"), "WANDB_MODE": "offline"}

    def main_job(self) -> Iterator[str]:
        briefly = ["trainer.max_steps=20"] * self.cpu
        self.run(ROOT / "train.py", "arch=enc_dec", "task=translation", *self.settings, *briefly, "output_dir=main")
        run, result = self.result("main")
        said = self.run("-m", "tercet", "translate", run, "I love you").strip()
        if not self.cpu and (result["metrics"]["test/chrf"] < 95 or said != "나는 너를 사랑한다"):
            raise CheckError(f"it learnt too little: chrF {result['metrics']['test/chrf']:.1f}, and it says {said}")
        yield f"Device: {result['hardware']['device']}"
        yield (
            f"The README's job: chrF {result['metrics']['test/chrf']:.1f} after {result['train_seconds']:.0f} s "
            f"in {result['resolved']['precision']}"
        )

    def gpu_tests(self) -> Iterator[str]:
        processes = [] if self.cpu else ["--numprocesses=4"]
        self.env["TERCET_TEST_DEVICE"] = "cpu" if self.cpu else "cuda"
        printed = self.run("-m", "pytest", "-q", "-p", "no:cacheprovider", *processes, ROOT / "tests/test_gpu.py")
        yield f"GPU tests: {printed.splitlines()[-1]}"

    def stop_and_resume(self) -> Iterator[str]:
        job = ["-m", "tercet", "train", "task=lm", "logger=none", "trainer.max_steps=100", "output_dir=stopped"]
        self.run(*job, *self.settings, "trainer.max_time=0.1")
        stopped = self.result("stopped")[1]
        self.run(*job, *self.settings)
        ended = self.result("stopped")[1]
        if [stopped["status"], ended["status"]] != ["unfinished", "finished"]:
            raise CheckError(f"it was {stopped['status']}, and then {ended['status']}")
        yield f"Stop and resume: from step {stopped['steps']}, to a loss of {ended['metrics']['val/loss']:.2f}"

    def study(self) -> Iterator[str]:
        """Small models leave a GPU idle, so a study runs several on it. That is set against one run at a time."""
        seeds, steps = ("1", 5) if self.cpu else ("1,2,3", 300)
        job = ["task=lm", "logger=none", f"trainer.max_steps={steps}", *self.settings]
        self.run("-m", "tercet", "prepare", *job)  # So that neither side tokenises.
        seconds = {}
        ways = {"shared": [], "single": ["hydra.launcher.n_jobs=1"]}
        ways |= {} if self.cpu else {"graphs": ["trainer.compile=cuda_graphs"]}
        for name, way in ways.items():
            start = time.monotonic()
            grid = ["-m", "pe=rope,alibi", f"seed={seeds}", f"output_dir={name}"]
            self.run("-m", "tercet", "train", *grid, *job, *way)
            seconds[name] = time.monotonic() - start
        n_runs = len(list((self.folder / "shared").glob("*/*/result.json")))
        yield (
            f"A study of {n_runs} small runs: {seconds['shared']:.0f} s to its report, and {seconds['single']:.0f} s "
            f"with one run at a time, which is {seconds['single'] / seconds['shared']:.2f}× as long"
        )
        if "graphs" in seconds:
            yield f"The same study with CUDA graphs: {seconds['graphs']:.0f} s"

    def throughput(self, *more: str) -> Iterator[str]:
        toy = ["tokenizer.vocab_size=300", "trainer.max_steps=5", "trainer.log_every_n_steps=1"] * self.cpu
        return self.lines(ROOT / "benchmarks/gpu.py", *self.settings, *toy, *more)

    def compiled_throughput(self) -> Iterator[str]:
        return self.throughput("trainer.compile=true")

    def result(self, name: str) -> tuple[Path, dict]:
        [path] = (self.folder / name).glob("*/result.json")
        return path.parent, json.loads(path.read_text())

    def run(self, *arguments: object) -> str:
        return "\n".join(self.lines(*arguments))

    def lines(self, *arguments: object) -> Iterator[str]:
        """What a Python process prints, as it comes. At the deadline it is killed, with all that it started."""
        with tempfile.TemporaryFile("w+") as log:
            command, printed = [sys.executable, *map(str, arguments)], []
            options = {"cwd": self.folder, "env": self.env, "start_new_session": True, "encoding": "utf-8"}
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options)
            alarm = Timer(self.deadline - time.monotonic(), os.killpg, [process.pid, signal.SIGKILL])
            alarm.start()
            try:
                for line in process.stdout:
                    printed.append(line)
                    yield line.rstrip()
                code = process.wait()
            finally:
                alarm.cancel()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            if code:
                log.seek(0)
                said = [line for line in [*printed, *log] if line.strip()] or [f"it exited with status {code}"]
                print(*said[-60:], sep="", file=sys.stderr)
                raise CheckError("the time ran out" if time.monotonic() >= self.deadline else said[-1].strip()[:200])


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu-check", description="Prove that Tercet trains on this machine's GPU.")
    parser.add_argument("--cpu", action="store_true", help="try the script itself: on the CPU, at toy sizes")
    cpu, start, failed = parser.parse_args().cpu, time.monotonic(), False
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "pytorch-lightning", "transformers"))
    lines = [f"Software: Python {platform.python_version()}, {libraries}"]
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(cpu, Path(folder))
        for name in ("main_job", "gpu_tests", "stop_and_resume", "study", "throughput", "compiled_throughput"):
            try:
                for line in getattr(checks, name)():
                    lines.append(line)
                    print(f"[{time.monotonic() - start:3.0f} s] {line}", flush=True)
            except CheckError as error:
                failed = True
                lines.append(f"{name.replace('_', ' ').capitalize()}: FAILED, {error}")
                print(lines[-1], flush=True)
    print("\n| Check | Result |\n|---|---|")
    for what, _, result in (line.replace("|", "/").partition(": ") for line in lines):
        print(f"| {what} | {result} |")
    sys.exit(failed)


if __name__ == "__main__":
    main()
