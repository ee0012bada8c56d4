"""Training beside `transformers`, on the same models and batches."""

import multiprocessing
import re
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from peers import transformers_loss, untrained
from tercet.allocator import keep_memory
from tercet.data.batching import micro_batch
from tercet.distributed import World
from tercet.jobs.opening import open_run
from tercet.runs.folder import RunFolder
from tercet.training.compiled_pass import compile_pass
from tercet.training.fit import fit
from tercet.training.optimiser import MuonAdamW
from tercet.training.plan import Plan
from tercet.training.run_spec import RunSpec, resolve_precision
from timing import Row, in_turns, plan_of, speed_up, spread

MODELS = {
    "Marian": "task=translation recipe=vaswani data=multi30k task.label_smoothing=0",
    "GPT-2": "task=lm recipe=gpt2 data=wikitext2_small",
    "BERT": "task=mlm_nsp recipe=bert data=wikitext2_small",
}

Step = Callable[[int], object]


def uses_bf16(plan: Plan) -> bool:
    return resolve_precision(plan.config, World().device) == "bf16-mixed"


def our_step(plan: Plan, bf16: bool, compiled: bool = False) -> Step:
    model = plan.starting_model()
    spec = RunSpec.of(plan, World(), "bf16-mixed" if bf16 else "32-true").step
    program = compile_pass(plan, model, spec, World(), source=None) if compiled else None
    optimiser = MuonAdamW(model, plan.config.optim, torch.bfloat16 if bf16 else torch.float32)

    def step(number: int) -> None:
        part = micro_batch(plan.batches.at(number), 0, 1)
        optimiser.param_groups[0]["lr"] = plan.schedule(number + 1)
        with torch.autocast("cpu", enabled=bf16):
            loss = (
                program(part)[0] if program and program.takes(part) else plan.task.loss(model, part.batch, part.whole)
            )
        loss.objective.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def their_step(plan: Plan, bf16: bool, compiled: bool = False) -> Step:
    peer = torch.compile(untrained(plan), dynamic=True, disable=not compiled)
    optimiser = torch.optim.AdamW(peer.parameters(), fused=True)

    def step(number: int) -> None:
        batch = micro_batch(plan.batches.at(number), 0, 1).batch
        optimiser.param_groups[0]["lr"] = plan.schedule(number + 1)
        with torch.autocast("cpu", enabled=bf16):
            loss = transformers_loss(peer, batch)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def throughput() -> Iterator[Row]:
    """Where the CPU has bf16, each side's choice of precision is compared too: ours is automatic, theirs the faster."""
    keep_memory()  # For both sides alike.
    for (size, rounds), (peer, overrides) in product({"tiny": 16, "base": 4}.items(), MODELS.items()):
        plan, name = plan_of(f"{overrides} size={size}"), f"{peer} at `size={size}`"
        rivals = {"ours": our_step(plan, False), "theirs": their_step(plan, False)}
        if uses_bf16(plan):
            rivals |= {"ours in bf16": our_step(plan, True), "theirs in bf16": their_step(plan, True)}
        seconds = in_turns(rivals, rounds, warm_up=1)
        yield Row(f"Tokens/s against {name}, both in fp32", speed_up(seconds["ours"], seconds["theirs"]))
        if uses_bf16(plan):
            best = min(seconds["theirs"], seconds["theirs in bf16"], key=sum)
            ratio = speed_up(seconds["ours in bf16"], best)
            yield Row(f"Tokens/s against {name}, each in its faster precision", ratio)


def compiled_throughput() -> Iterator[Row]:
    """The peer compiles too, if that helps it. The steps are taken twice, and the first time pays for compiling."""
    keep_memory()
    plan, n_steps = plan_of(f"{MODELS['Marian']} size=tiny"), 24
    for bf16 in sorted({False, uses_bf16(plan)}):
        steps = [our_step(plan, bf16, compiled=True), their_step(plan, bf16), their_step(plan, bf16, compiled=True)]
        rivals = {way: lambda number, step=step: step(number % n_steps) for way, step in enumerate(steps)}
        ours, eager, compiled = in_turns(rivals, n_steps, warm_up=n_steps).values()
        theirs = min(eager, compiled, key=sum)
        result = f"{speed_up(ours, theirs)}; it is quicker {'compiled' if theirs is compiled else 'not compiled'}"
        yield Row(f"Tokens/s, compiled, against Marian at `size=tiny`, both in {'bf16' if bf16 else 'fp32'}", result)


def recipes() -> Iterator[Row]:
    keep_memory()
    for experiment in ("shakespeare_quick", "multi30k_quick", "wikitext2_bert_quick"):
        plans = {recipe: plan_of(f"experiment={experiment} recipe={recipe}") for recipe in ("fast", "modern")}
        seconds = in_turns({recipe: our_step(plan, uses_bf16(plan)) for recipe, plan in plans.items()}, 60, warm_up=5)
        yield Row(f"A step of `recipe=modern` over `fast`'s, in `{experiment}`", speed_up(*seconds.values()))


def utilisation() -> Iterator[Row]:
    keep_memory()
    plan = plan_of(MODELS["Marian"] + " size=base")
    bf16 = uses_bf16(plan)
    step = our_step(plan, bf16)
    with FlopCounterMode(display=False) as counter:
        step(0)
    square = torch.randn(2048, 2048).to(torch.bfloat16 if bf16 else torch.float32)
    seconds = in_turns({"step": lambda _: step(0), "products": lambda _: [square @ square for _ in range(8)]}, 4)
    work = counter.get_total_flops() / (8 * 2 * 2048**3)
    shares = [work * products / own for own, products in zip(*seconds.values(), strict=True)]
    measure = f"FLOP/s at `size=base`, of the {'bf16' if bf16 else 'fp32'} matmul rate"
    yield Row(measure, spread(shares, "{:.0%}"))


def framework_cost() -> Iterator[Row]:
    """Each time that the real run logs, a bare loop takes the same steps on a model of its own."""
    # Windows have one shape. With sentences, whichever loop came first would pay for each new shape's kernels.
    plan = plan_of("task=lm data=wikitext2_small trainer.max_steps=150 trainer.val_every_n_steps=150")
    step, costs, last = our_step(plan, uses_bf16(plan)), [], {"step": 0, "seconds": 0.0}

    def race(row: dict[str, float]) -> None:
        numbers = range(int(last["step"]), int(row["step"]))
        [bare] = in_turns({"bare": lambda _: [step(number) for number in numbers]}, 1, warm_up=0)["bare"]
        costs.append((row["seconds"] - last["seconds"]) / bare - 1)
        last.update(row)

    with tempfile.TemporaryDirectory() as folder:
        opened = open_run(plan, World(), RunFolder(Path(folder)))
        fit(plan, RunSpec.of(plan, World()), World(), opened.folder, show=race)
    yield Row("A Lightning step over a bare loop's, at `size=tiny`", spread(costs[1:], "{:+.0%}"))


def peak_growth(make: Callable[[Plan, bool], Step], overrides: str) -> float:
    """By how many bytes the process grows while it builds a model and takes four steps."""

    def status(name: str) -> int:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    plan = plan_of(overrides)
    make(plan_of(overrides + " model.d_model=8 model.d_ff=8 data.batch_tokens=8"), False)(0)  # Does the imports.
    if make is our_step:
        keep_memory()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, step = status("VmRSS"), make(plan, False)
    for number in range(4):
        step(number)
    return status("VmHWM") - before


def memory() -> Iterator[Row]:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, overrides in MODELS.items():
            ours, theirs = (pool.apply(peak_growth, (make, overrides)) for make in (our_step, their_step))
            yield Row(f"Peak memory against {name}, in fp32", f"{ours / theirs:.2f}× ({ours / 1e6:.0f} MB)")
