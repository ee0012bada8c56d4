"""Which of a job's ranks this process runs, and where they meet."""

import os
from pathlib import Path

import torch
from joblib import cpu_count  # It heeds a container's quota, which torch does not.

from tercet.config.schema import Config, TrainerConfig
from tercet.distributed import World
from tercet.errors import InputError
from tercet.models.devices import default_device, has_cuda, unusable_gpu
from tercet.runs.environment import restarts, slurm_tasks, users_threads


def device_type(config: TrainerConfig) -> str:
    """`auto` takes a CUDA GPU if there is one. Apple's has not been tried, so it must be asked for."""
    if config.accelerator == "auto":
        return default_device()
    wanted = "cuda" if config.accelerator == "gpu" else config.accelerator
    if wanted == "cpu" or (has_cuda() if wanted == "cuda" else torch.backends.mps.is_available()):
        return wanted
    if wanted == "cuda" and (fault := unusable_gpu()):
        raise InputError(fault)
    raise InputError(
        f"trainer.accelerator={config.accelerator}, but PyTorch sees no {wanted.upper()} GPU. "
        "Pass trainer.accelerator=cpu."
    )


def count_devices(config: TrainerConfig) -> int:
    """On each node."""
    if config.devices != "auto":
        return config.devices
    return 1 if device_type(config) == "cpu" else torch.accelerator.device_count()


def share_threads(threads: int | None = None, n_ranks: int = 1) -> None:
    """Give this rank its part of a slot's threads, or of the machine's. The user's OMP_NUM_THREADS is for each."""
    if threads is None and not users_threads():
        threads = min(torch.get_num_threads(), cpu_count())
    if threads is not None:
        torch.set_num_threads(max(1, threads // n_ranks))


def own_ranks(config: Config, job_number: int, scratch: Path) -> list[World]:
    """A command started once runs all ranks. Started for each node, it runs that node's, and for each rank, one."""
    env, trainer = os.environ, config.trainer
    kind, devices = device_type(trainer), count_devices(trainer)
    if "RANK" in env and "WORLD_SIZE" in env:  # torchrun
        index, n_processes = int(env["RANK"]), int(env["WORLD_SIZE"])
        on_node, per_process = int(env.get("LOCAL_WORLD_SIZE", 1)), 1
        meeting = "env://"
    elif slurm_tasks() > 1:
        index, n_processes = int(env["SLURM_PROCID"]), slurm_tasks()
        on_node = n_processes // int(env["SLURM_STEP_NUM_NODES"])
        per_process = devices if on_node == 1 else 1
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
        index, n_processes = int(env["NODE_RANK"]), trainer.num_nodes
        on_node, per_process = 1, devices
        meeting = f"tcp://{env['MASTER_ADDR']}:{int(env['MASTER_PORT']) + job_number}"
    else:
        index, n_processes = 0, 1
        on_node, per_process = 1, devices
        meeting = f"file://{scratch / 'rendezvous'}"

    per_node = on_node * per_process
    if trainer.devices not in ("auto", per_node):
        raise InputError(
            f"trainer.devices={trainer.devices}, but the launcher started {per_node} ranks a node. Make them equal."
        )
    # A launcher may show each process only its own GPUs. The ranks check that they share none once they have met.
    visible = 1 if kind == "cpu" else torch.accelerator.device_count()
    if kind != "cpu" and per_process > visible:
        raise InputError(
            f"{per_process} ranks on this node need a GPU each, and PyTorch sees {visible}. "
            "Lower trainer.devices, or pass trainer.accelerator=cpu."
        )
    job = f"tercet/{restarts()}/{job_number}"
    ranks = range(index * per_process, (index + 1) * per_process)
    return [World(kind, rank % per_node % visible, rank, n_processes * per_process, meeting, job) for rank in ranks]
