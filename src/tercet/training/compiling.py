"""What `trainer.compile` comes to. It follows from the plan alone, so no result depends on what the cache holds."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tercet.config.components import import_class, is_ours
from tercet.config.validation import plain
from tercet.console import notice_once
from tercet.distributed import World
from tercet.errors import InputError
from tercet.files import digest
from tercet.training.added import added_components
from tercet.training.plan import Plan

Compiled = Literal["passes", "cuda_graphs", "blocks"] | None
"""Whole passes are compiled ahead of time for a CPU, or recorded on a GPU. Blocks go through `torch.compile`."""

_GPU_FLOPS = 1e17  # On each device: minutes on the quickest GPU, against a minute of compiling.
_CPU_ACTIVATIONS = 4e8  # Tokens times d_model. What is saved and what compiling costs both grow with the depth.
_WIDEST_THAT_GAINS = 256  # A wider model spends nearly all its time in matrix products, which stay as they are.
_MOST_LOGITS = 2**26  # A compiled pass holds all of them at once.


def choose_compiling(plan: Plan, world: World, precision: str, stored: bool | None = None) -> Compiled:
    """For one run. On a CPU, `auto` keeps the choice that its folder has `stored`."""
    asked, device_type = plan.config.trainer.compile, world.device_type
    if asked == "cuda_graphs":
        if device_type != "cuda" or precision == "16-mixed" or not _is_traceable(plan):
            raise InputError(
                "trainer.compile=cuda_graphs needs a CUDA GPU with bf16 or fp32, and a step that can be compiled whole "
                "(docs/compiling.md says which can). Pass trainer.compile=auto."
            )
        return asked
    if asked != "auto":
        wanted = asked
    elif device_type != "cpu":
        flops = 6 * plan.meta_model.count_parameters() * plan.tokens / world.size
        wanted = device_type == "cuda" and flops >= _GPU_FLOPS
    elif stored is None:  # A study chooses for its jobs.
        wanted = not plan.config.varied and pays_on_a_cpu([(plan, 1)])
    else:
        wanted = stored and compiles_whole(plan)
    if not (wanted and has_tools(device_type, required=asked is True)):
        return None
    return "passes" if device_type == "cpu" and compiles_whole(plan) else "blocks"


def pays_on_a_cpu(variants: Sequence[tuple[Plan, int]]) -> bool:
    """Whether compiling saves more than it costs, with so many runs of each variant and nothing in the cache."""
    if not all(compiles_whole(plan) and plan.spec.model.d_model <= _WIDEST_THAT_GAINS for plan, _ in variants):
        return False
    programs = {program_of(plan) for plan, _ in variants}
    activations = sum(n_runs * plan.tokens * plan.spec.model.d_model for plan, n_runs in variants)
    return activations >= _CPU_ACTIVATIONS * len(programs)


def program_of(plan: Plan) -> str:
    """A digest of the settings that shape a pass. The seed, the optimiser and the budget are not among them."""
    config = plan.config
    return digest([plain(plan.spec), config.losses, plain(config.finetune), config.trainer.softmax_negatives])


def compiles_whole(plan: Plan) -> bool:
    """On a CPU."""
    logits = plan.config.pass_tokens * plan.task.tokenizer.size
    return _is_traceable(plan) and (logits <= _MOST_LOGITS or not hasattr(plan.meta_model, "token_head"))


def _is_traceable(plan: Plan) -> bool:
    """A whole pass is traced once, and its Python never runs again. So nothing may change what that would do."""
    config, trainer = plan.config, plan.config.trainer
    components = plan.spec.components | {f"losses.{name}": loss for name, loss in config.losses.items()}
    classes = [import_class(part, object, key) for key, part in components.items() if not is_ours(part)]
    return (
        all(vars(cls).get("traceable") for cls in classes)  # A class cannot promise it for its subclasses.
        and not added_components(config)
        and not trainer.activation_checkpointing
        and trainer.strategy != "fsdp"
        and trainer.precision != "16-mixed"  # Its loss is scaled before the backward pass.
    )


def has_tools(device_type: str, required: bool = False) -> bool:
    """If not, it says what is missing."""
    missing = {"cpu": _missing_for_a_cpu, "cuda": _missing_for_cuda}.get(device_type, lambda: None)()
    if missing and required:
        raise InputError(f"trainer.compile=true needs {missing}. Install that, or pass trainer.compile=false.")
    if missing:
        notice_once(f"Training without compiling, which would be quicker but needs {missing}.")
    return not missing


def _missing_for_a_cpu() -> str | None:
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    return None if compiler and _has_openmp(compiler) else "a C++ compiler with OpenMP: g++, or the one that CXX names"


@cache
def _has_openmp(compiler: str) -> bool:
    command = [compiler, "-fopenmp", "-x", "c++", "-E", "-"]
    return not subprocess.run(command, input=b"#include <omp.h>\n", capture_output=True, check=False).returncode


def _missing_for_cuda() -> str | None:
    """Triton builds the launchers of its kernels as Python extensions."""
    if not find_spec("triton"):
        return "Triton"
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "a C compiler: gcc, clang, or the one that CC names"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers, as in the package python3-dev"
    return None
