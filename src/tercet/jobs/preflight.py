"""What a study must find out from the models and the data before its first job. It needs torch, so runs in a worker."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from joblib import cpu_count  # It heeds the affinity, and a container's quota.

from tercet.config.schema import Config, devices_in_a_slot
from tercet.config.source import Source
from tercet.console import notice
from tercet.data.corpora.named import open_corpus
from tercet.distributed import World
from tercet.errors import InputError, not_started
from tercet.interop.importing import find_model
from tercet.jobs.ladder import BUDGETS, Changes, Cost, only_budget
from tercet.jobs.placement import count_devices, device_type
from tercet.jobs.provenance import tercet_digest
from tercet.jobs.slots import Machine
from tercet.models.devices import device_memory
from tercet.models.spec import ModelSpec
from tercet.runs.folder import find_runs
from tercet.runs.identity import run_name, runs_like, settings_of, users_targets
from tercet.training.compiling import compiles_whole, has_tools, pays_on_a_cpu
from tercet.training.estimate import estimate
from tercet.training.plan import Plan
from tercet.training.run_spec import resolve_precision
from tercet.training.settings import check_training


def check_all(configs: Sequence[Config]) -> None:
    """Refuse a sweep for whatever can be known without tokenising."""
    opened = set()
    for config in configs:
        try:
            spec = ModelSpec.of(config)
            spec.check()
            check_training(config)
            if config.init is not None:
                find_model(config.init)
            if (corpus := (config.data, spec.task_class.layout)) not in opened:
                open_corpus(*corpus)
                opened.add(corpus)
        except InputError as error:
            raise not_started(run_name(config), error) from None


def belongs_in(folder: Path, configs: Sequence[Config]) -> bool:
    """Whether some of these jobs sit the same test as a run that is in the folder, or are that run."""
    stored = set()
    for run in find_runs(folder):
        with suppress(InputError):
            stored.add(_test_of(run.read_result().fingerprints))
            earlier = run.config()
            if any(
                earlier.data.split_rule != config.data.split_rule and _led_to(config, earlier) for config in configs
            ):
                return True  # Its digests are of another kind.
    for config in {repr([config.data, config.task, config.init]): config for config in configs}.values():
        with suppress(InputError):  # The job will say so itself.
            if _test_of(Plan.make(config).fingerprints()) in stored:
                return True
    return False


def _led_to(job: Config, run: Config) -> bool:
    """Whether a job has a run's settings, but for those that the run's study worked out for it."""
    derived: list[str] = []
    if run.rung or run.match:
        derived += [*BUDGETS, "model.d_model", "model.d_ff", "model.d_k", "model.d_v"]
    if run.tune.lr is True:
        derived.append("optim.lr")
    ignored = dict.fromkeys(derived)
    return settings_of(job) | ignored == settings_of(run) | ignored


def _test_of(fingerprints: Mapping[str, str]) -> str | None:
    return fingerprints.get("test") or fingerprints.get("val")


def only_source_changed(configs: Sequence[Config]) -> bool:
    """Whether an edit of the user's has touched some of these jobs since they ran, and our code is the same."""
    edited = False
    for config in configs:
        earlier = [run.read_result().fingerprints for run, _ in runs_like(config)]
        if any(fingerprints.get("tercet") != tercet_digest() for fingerprints in earlier):
            return False
        versions = {fingerprints.get("source") for fingerprints in earlier}
        edited |= bool(versions) and Source.of(users_targets(config)).digest not in versions
    return edited


def measure_machine(configs: Sequence[Config]) -> tuple[Machine, int]:
    """The machine as these jobs would use it, and the bytes that the largest of them needs on a device."""
    trainer = replace(configs[0].trainer, devices="auto")
    device = World(device_type(trainer)).device
    if device.type != "cuda":
        cores = cpu_count() if device.type == "cpu" else 1
        return Machine(cores, (), device_memory(device)), max(map(_rough_bytes, configs))
    count = count_devices(trainer)
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = tuple(named.split(",")[:count] if named else map(str, range(count)))
    needs = [0]
    for config in {repr(replace(config, seed=0, varied={})): config for config in configs}.values():
        with suppress(InputError):  # The job will say so itself.
            precision = resolve_precision(config, device)
            cost = estimate(Plan.make(config), devices_in_a_slot(config.trainer.devices), precision)
            needs.append(cost.state_bytes + cost.activation_bytes)
    return Machine(cpu_count(), gpus, device_memory(device)), max(needs)


def compiling_pays(variants: Sequence[tuple[Config, int]]) -> bool:
    """On a CPU, with so many runs of each."""
    with suppress(InputError):  # The job will say so itself.
        return pays_on_a_cpu([(Plan.make(config), n_runs) for config, n_runs in variants])
    return False


def can_compile(configs: Sequence[Config]) -> bool:
    """Whole passes of each, on this CPU. If not, it says why."""
    if device_type(configs[0].trainer) != "cpu":
        return False
    for config in configs:
        with suppress(InputError):
            if not compiles_whole(Plan.make(config)):
                notice(f"These jobs train without compiling, since the step of {run_name(config)} cannot be traced.")
                return False
    return has_tools("cpu")


def count_parameters(config: Config) -> int:
    return Plan.make(config).meta_model.count_parameters()


def count_steps(variants: Mapping[str, Config]) -> dict[str, int]:
    return {name: Plan.make(config).steps for name, config in variants.items()}


def costs(variants: Mapping[str, Config]) -> dict[str, Cost]:
    found = {}
    for name, config in variants.items():
        plan = Plan.make(config)
        flops = plan.flops_per_step * plan.steps
        epochs = plan.batches.readings(plan.steps)
        found[name] = Cost(plan.meta_model.count_parameters(), plan.tokens, plan.steps, epochs, flops)
    return found


def match_variants(kind: str, baseline: str, variants: Mapping[str, Config]) -> Changes:
    """The settings that give each variant the baseline's "parameters" or "flops". None for one that has them."""
    plans = {name: Plan.make(config) for name, config in variants.items()}
    base = plans.pop(baseline)
    changes: Changes = {}
    for name, plan in plans.items():
        if kind == "flops":
            now = plan.steps
            exact = base.flops_per_step * base.steps / plan.flops_per_step
            chosen = round(exact)
            miss = abs(chosen / exact - 1)
            change = only_budget("trainer.max_steps", chosen)
        else:
            now = plan.spec.model.d_ff
            chosen, miss = _matching_width(plan, base.meta_model.count_parameters())
            change = {"model.d_ff": chosen}
        if chosen < 1:
            raise InputError(
                f"{name} has more {kind} than {baseline} even at its smallest. Choose another decide.baseline."
            )
        if miss > 0.01:
            notice(f"The {kind} of {name} can only be matched to within {miss:.1%}.")
        if chosen != now:
            changes[name] = change
    return changes


def _matching_width(plan: Plan, parameters: int) -> tuple[int, float]:
    """Of the feed-forward layers, and by what share it misses."""
    model = plan.spec.model
    wider = replace(plan, spec=replace(plan.spec, model=replace(model, d_ff=model.d_ff + 1)))
    count = plan.meta_model.count_parameters()
    per_unit = wider.meta_model.count_parameters() - count
    if not per_unit:
        raise InputError(f"match=parameters sets model.d_ff, which ffn={plan.spec.ffn['name']} does not read.")
    added = round((parameters - count) / per_unit)
    return model.d_ff + added, abs((count + added * per_unit) / parameters - 1)


def _rough_bytes(config: Config) -> int:
    """A generous guess from the settings alone. A host has memory to spare, so it is not worth a trace."""
    model, data = config.model, config.data
    layers = model.n_layers + model.decoder_layers if config.arch == "enc_dec" else model.n_layers
    parameters = model.d_model * (config.tokenizer.vocab_size + layers * (8 * model.d_model + 2 * model.d_ff))
    attention_weights = model.n_heads * data.length if model.attention_dropout else 0
    floats = 16 * model.d_model + 4 * model.d_ff + 4 * attention_weights
    return 32 * parameters + 8 * config.pass_tokens * layers * floats
