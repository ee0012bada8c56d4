"""GPUs, drivers and systems that the tests' own machine lacks, each simulated where Tercet meets it."""

import os
import subprocess
import sys

import pytest
import torch

from harness import ROOT
from tercet.config.schema import TrainerConfig
from tercet.errors import InputError
from tercet.jobs.placement import device_type
from tercet.models import devices

V100, H100, B200 = "Tesla V100-SXM2-32GB, {}, 7.0", "NVIDIA H100 80GB HBM3, {}, 9.0", "NVIDIA B200, {}, 10.0"
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """A function that installs one with the given script."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda script: program(tmp_path / "bin/nvidia-smi", script)


def listing(driver, *gpus):
    return "\n".join(f"echo '{gpu.format(driver)}'" for gpu in gpus)


@pytest.mark.parametrize(
    ("script", "build"),
    [
        (listing("580.65.06", H100), None),
        (listing("550.54.15", H100), "cu126"),
        (listing("580.65.06", H100, V100), "cu126"),
        (listing("570.86.10", B200), "cpu"),
        ("echo 'No devices were found'; exit 6", "cpu"),
    ],
)
def test_setup_installs_the_build_that_suits_the_gpus_and_their_driver(tmp_path, nvidia_smi, script, build):
    nvidia_smi(script)
    program(tmp_path / "venv/bin/python", f'[ "$3" = install ] && shift 5 && echo "$@" >> {tmp_path}/installed')
    env = os.environ | {"VENV": str(tmp_path / "venv"), "PYTHON": os.path.realpath(sys.executable)}
    subprocess.run([ROOT / "scripts/setup"], env=env, check=True)

    torch_first = [f"torch==2.13.0+{build}"] if build else []
    assert (tmp_path / "installed").read_text().splitlines() == [*torch_first, "--editable ."]


def install_cuda_13(monkeypatch, capability):
    """Without a capability, the driver is too old for it to start."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(devices, "notice_once", print)


@pytest.mark.parametrize(
    ("script", "capability", "words"),
    [
        (listing("550.54.15", H100), None, r"H100 80GB HBM3 with driver 550\..*pip install torch==2.13.0\+cu126"),
        (listing("580.65.06", V100), (7, 0), r"V100-SXM2-32GB with driver 580\..*pip install torch==2.13.0\+cu126"),
        (listing("570.86.10", B200), None, "B200 with driver 570. Update the driver to 580"),
        (listing("580.65.06", H100), None, "The build suits it, so check CUDA_VISIBLE_DEVICES"),
        ("case $1 in *compute_cap) exit 2;; esac; echo 'Tesla T4, 470.82.01'", None, "T4 with driver 470.* to 525"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_named_with_the_cure(nvidia_smi, monkeypatch, capsys, script, capability, words):
    nvidia_smi(script)
    install_cuda_13(monkeypatch, capability)

    with pytest.raises(InputError, match=words) as refusal:
        device_type(TrainerConfig(accelerator="gpu"))
    assert device_type(TrainerConfig(accelerator="auto")) == "cpu"
    assert capsys.readouterr().out == f"Warning: this runs on the CPU. {refusal.value}\n"


@pytest.mark.parametrize(("capability", "chosen"), [((8, 9), "cuda"), ((13, 0), "cuda"), (None, "cpu")])
def test_nothing_is_said_of_a_gpu_that_works_or_that_the_user_hides(
    nvidia_smi, monkeypatch, capsys, capability, chosen
):
    nvidia_smi(listing("580.65.06", H100))
    install_cuda_13(monkeypatch, capability)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" if capability else "")

    assert device_type(TrainerConfig(accelerator="auto")) == chosen
    assert not capsys.readouterr().out


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("call", ["main(['train'])", "main(['translate', 'run', 'Hello'])", "tercet.train()"])
def test_on_windows_one_line_names_wsl(call):
    windows = "import signal, sys, tercet; del signal.SIGHUP; sys.modules['resource'] = None"
    ran = python(f"{windows}; from tercet.cli.main import main; sys.platform = 'win32'; {call}")

    assert ran.returncode == 1
    assert "inside WSL" in ran.stderr.splitlines()[-1]
    assert len(ran.stderr.splitlines()) == 1 or not call.startswith("main")


ON_MACOS = """
import multiprocessing.reduction, os, socket, sys, threading
from tercet.jobs import workers

multiprocessing.reduction.ACKNOWLEDGE = True
ours, theirs = socket.socketpair()
may_serve, go = os.pipe()
if os.fork() == 0:
    ours.close()
    os.read(may_serve, 1)
    workers.PRELOADED, sys.platform = (), "darwin"
    workers.serve(theirs.detach())
workers.SERVER.connect = lambda: ours
request, sent = workers.SERVER.request, threading.Event()
workers.SERVER.request = lambda *ends: (request(*ends), sent.set())
caller = threading.Thread(target=lambda: print(workers.call("math.factorial", 5)))
caller.start()
print(sent.wait(0.3))
os.write(go, b".")
caller.join()
"""


def test_on_macos_a_workers_descriptors_stay_open_until_the_server_has_them():
    ran = python(ON_MACOS)

    assert ran.stdout.split() == ["False", "120"], ran.stderr
