"""What `trainer.compile` comes to."""

from importlib.util import find_spec

from tercet.training.plan import Plan
from tercet.training.world import World

_COMPILING_PAYS = 1e17  # FLOPs on each device: minutes on the quickest GPU, against a minute of compiling.


def resolve_compile(plan: Plan, world: World) -> bool:
    """On a CPU it costs a minute and gains nothing."""
    if (wanted := plan.config.trainer.compile) != "auto":
        return wanted
    tokens = plan.batches.n_tokens * plan.steps / plan.batches.steps_per_epoch / world.size
    pays = 6 * plan.outline.count_parameters() * tokens >= _COMPILING_PAYS
    return pays and world.device_type == "cuda" and bool(find_spec("triton"))
