"""Which of a job's ranks this process runs, and where they meet."""

import os
from pathlib import Path

import torch

from tercet.config.schema import Config, TrainerConfig
from tercet.errors import InputError
from tercet.runs.environment import restarts
from tercet.training.world import World


def uses_gpu(config: TrainerConfig) -> bool:
    present = torch.cuda.device_count() > 0  # Unlike is_available, it leaves CUDA fit to be forked.
    if config.accelerator == "gpu" and not present:
        raise InputError("trainer.accelerator=gpu, but PyTorch sees no CUDA GPU. Pass trainer.accelerator=cpu.")
    return present and config.accelerator != "cpu"


def count_devices(config: TrainerConfig) -> int:
    """On each node."""
    if config.devices != "auto":
        return config.devices
    return torch.cuda.device_count() if uses_gpu(config) else 1


def is_first_process() -> bool:
    """Whether this process speaks for a command that was started several times over."""
    names = ("RANK", "SLURM_PROCID" if _slurm_tasks() > 1 else "NODE_RANK")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0) == 0


def own_ranks(config: Config, job_number: int, scratch: Path) -> list[World]:
    """A command started once runs all ranks. Started for each node, it runs that node's, and for each rank, one."""
    env, trainer = os.environ, config.trainer
    gpu, devices = uses_gpu(trainer), count_devices(trainer)
    if "RANK" in env and "WORLD_SIZE" in env:  # torchrun
        index, n_processes = int(env["RANK"]), int(env["WORLD_SIZE"])
        on_node, own, meeting = int(env.get("LOCAL_WORLD_SIZE", 1)), 1, "env://"
    elif _slurm_tasks() > 1:
        index, n_processes = int(env["SLURM_PROCID"]), _slurm_tasks()
        on_node = n_processes // int(env["SLURM_STEP_NUM_NODES"])
        own = devices if on_node == 1 else 1
        # A file in the shared output folder needs no free port.
        name = f"{env['SLURM_JOB_ID']}-{env['SLURM_STEP_ID']}-{restarts()}-{job_number}"
        path = Path(config.output_dir).absolute() / ".rendezvous" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        meeting = f"file://{path}"
    elif trainer.num_nodes > 1:
        if not {"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
            raise InputError(
                f"trainer.num_nodes={trainer.num_nodes} needs a process on each node. Use hydra/launcher=slurm, srun "
                "or torchrun, or set NODE_RANK, MASTER_ADDR and MASTER_PORT on each."
            )
        index, n_processes, on_node, own = int(env["NODE_RANK"]), trainer.num_nodes, 1, devices
        meeting = f"tcp://{env['MASTER_ADDR']}:{int(env['MASTER_PORT']) + job_number}"
    else:
        index, n_processes, on_node, own, meeting = 0, 1, 1, devices, f"file://{scratch / 'rendezvous'}"

    per_node = on_node * own
    if trainer.devices not in ("auto", per_node):
        raise InputError(
            f"trainer.devices={trainer.devices}, but the launcher started {per_node} ranks a node. Make them equal."
        )
    if gpu and per_node > torch.cuda.device_count():
        raise InputError(
            f"{per_node} ranks on this node need a GPU each, and PyTorch sees {torch.cuda.device_count()}. "
            "Lower trainer.devices, or pass trainer.accelerator=cpu."
        )
    job = f"tercet/{restarts()}/{job_number}"
    return [World(gpu, index * own + offset, n_processes * own, per_node, meeting, job) for offset in range(own)]


def _slurm_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))  # Set by srun, and not in the batch script around it.
