"""Every setting of a run, typed. The values that users start from are in `conf/`.

A default here is also what a stored config without the setting means, unless `migrations/configs.py` says otherwise.
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len
from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from tercet.bounds import Count, Natural, NonNegative, Positive, Rate, Width
from tercet.errors import InputError
from tercet.nn.config import Architecture, ModelConfig

Component = dict[str, Any]
"""A class to build: its `_target_`, its `name` in reports, and its arguments."""

PARTS: dict[str, Component] = {
    "attention": {"name": "full", "_target_": "tercet.nn.attention.SelfAttention"},
    "ffn": {"name": "mlp", "_target_": "tercet.nn.block.FeedForward"},
    "norm_layer": {"name": "layernorm", "_target_": "tercet.nn.layers.LayerNorm"},
    "block": {"name": "standard", "_target_": "tercet.nn.block.Block"},
    "stack": {"name": "standard", "_target_": "tercet.nn.stack.Stack"},
}
"""The groups that choose a part of the model, and what a config or a stored model without them has."""

COMPONENTS = ("task", "pe", *PARTS)
"""The groups whose classes a model is built from."""

# They begin the names of a run's metrics, or are those of its fingerprints.
_NAMES_IN_USE = (
    *("train", "val", "test", "perf", "parts", "losses"),
    *("data", "tokenizer", "init", "chat_template", "source", "tercet", "name"),
)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _seconds(value: Any) -> Any:
    """Read 90, "90s", "30m", "12h", "2d" and "[[days:]hours:]minutes:seconds" as seconds."""
    if not isinstance(value, str):
        return value
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    if match := re.fullmatch(r"(\d+\.?\d*)([smhd])", value):
        return float(match[1]) * units[match[2]]
    if re.fullmatch(r"\d+(:\d+){0,3}", value):
        return sum(int(part) * unit for part, unit in zip(reversed(value.split(":")), units.values(), strict=False))
    raise ValueError("give seconds, or a time such as 30m, 12h or 01:30:00")


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("give an encoding that Python knows, such as utf-8, cp949 or cp1252") from None
    return name


def _folder_name(name: str) -> str:
    if not name.strip(".") or "/" in name:
        raise ValueError("give a name without a slash, since it becomes a folder")
    return name


def _test_names(tests: dict[str, Any]) -> dict[str, Any]:
    for name in tests:
        if name in _NAMES_IN_USE or not re.fullmatch(r"[A-Za-z]\w*", name):
            raise ValueError(f"give {name} another name: one word, and none of {', '.join(_NAMES_IN_USE)}")
    return tests


def _kind(value: Any) -> str:
    return "any-class" if isinstance(value, dict) and "_target_" in value else "built-in"


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Precision = Annotated[
    Literal["auto", "32-true", "bf16-mixed", "16-mixed"],
    BeforeValidator(lambda value: {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}.get(str(value), value)),
]
Labels = Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], BeforeValidator(_listed), Len(1)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_listed), Len(1)]


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    name: str
    batch_tokens: Count
    length: Annotated[int, Ge(8)]
    eval_lengths: Annotated[tuple[Annotated[int, Ge(8)], ...], BeforeValidator(_listed)] = ()
    train: Paths | None = None
    val: Paths | None = None
    test: Paths | None = None
    extra_tests: Annotated[dict[str, Paths], AfterValidator(_test_names)] = field(default_factory=dict, hash=False)
    path: str | None = None
    subset: str | None = None
    source: str | None = None
    target: str | None = None
    pair: str | None = None
    split_seed: Natural = 0
    split_rule: Literal["content", "position"] = "content"
    """What decides the split of a row. No command can choose the second, which a stored run may have."""
    overlap: Literal["drop", "keep"] = "drop"
    encoding: Encoding | None = None
    header: Literal["auto"] | bool = "auto"
    sheet: str | None = None
    reader: str | None = None
    keep_labels: Labels | None = None
    label_names: Labels | None = None
    check_alignment: bool = True
    vocab_size: Annotated[Width, Ge(2)] | None = None
    n_pairs: Count | None = None
    weights: Annotated[tuple[Positive, ...], BeforeValidator(_listed), Len(1)] | None = None


@dataclass(frozen=True, kw_only=True)
class TokenizerConfig:
    name: Literal["bpe", "unigram", "char", "wordpiece", "pretrained"]
    vocab_size: Width
    lowercase: bool = False

    def __post_init__(self) -> None:
        if self.lowercase and self.name != "wordpiece":
            raise InputError(f"tokenizer={self.name} keeps text as it is. Only tokenizer=wordpiece can lower-case.")


@dataclass(frozen=True, kw_only=True)
class OptimConfig:
    name: str
    lr: Positive | None
    warmup: NonNegative
    schedule: Annotated[
        Annotated[Literal["linear", "cosine", "inverse_sqrt"], Tag("built-in")]
        | Annotated[Component, Tag("any-class")],
        Discriminator(_kind),
    ]
    decay_share: Annotated[float, Ge(0)] = 1.0
    final_lr_share: Rate = 0.0
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: Positive = 1e-8
    bias_correction: bool = True
    weight_decay: NonNegative = 0.0
    clip_norm: NonNegative | None = None
    muon: bool = False
    momentum: Rate = 0.95
    adam_lr_share: Positive = 1.0
    gain_lr_share: Positive = 1.0
    algorithm: Component | None = None

    def __post_init__(self) -> None:
        if self.algorithm is None:
            return
        for name in ("betas", "eps", "bias_correction", "muon", "momentum", "adam_lr_share", "gain_lr_share"):
            if getattr(self, name) != getattr(OptimConfig, name):
                raise InputError(
                    f"optim.{name} is a setting of Tercet's own optimiser, which optim.algorithm replaces. "
                    "Remove it, and give the algorithm's arguments beside its _target_."
                )
        if "lr" in self.algorithm:
            raise InputError("The schedule would overwrite optim.algorithm.lr. Set optim.lr instead.")


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    strategy: Literal["auto", "ddp", "fsdp"] = "auto"
    accelerator: Literal["auto", "cpu", "gpu", "mps"] = "auto"
    devices: Count | Literal["auto"] = "auto"
    num_nodes: Count = 1
    precision: Precision = "auto"
    max_steps: Count | None = None
    max_epochs: Positive | None = None
    max_tokens: Positive | None = None
    max_flops: Positive | None = None
    patience: Count | None = None
    max_time: Annotated[Positive, BeforeValidator(_seconds)] | None = None
    val_every_n_steps: Count | None = None
    val_examples: Count | None = None
    log_every_n_steps: Count = 10
    accumulate_grad_batches: Count = 1
    device_batch_tokens: Count | None = None
    activation_checkpointing: bool = False
    softmax_negatives: Count | None = None
    compile: bool | Literal["auto", "cuda_graphs"] = False
    deterministic: bool = False


def devices_in_a_slot(devices: int | Literal["auto"]) -> int:
    """Where jobs share a machine or a cluster, each asks for one device unless it names a number."""
    return 1 if devices == "auto" else devices


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    every_n_steps: Count | None = None
    select: Literal["best", "last", "average"] = "best"
    average_last: Count = 5
    average_every_n_steps: Count | None = None


@dataclass(frozen=True, kw_only=True)
class LoggerConfig:
    """Of W&B, or of no logger. Any other is a `Component`."""

    name: Literal["wandb", "none"] = "none"
    project: str | None = None
    entity: str | None = None
    tags: Annotated[tuple[Annotated[str, Len(1, 64)], ...], BeforeValidator(_listed)] = ()
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    timeout: Positive = 20.0
    log_model: bool = False
    samples: bool | Literal["auto"] = "auto"


Logger = Annotated[
    Annotated[LoggerConfig, Tag("built-in")] | Annotated[Component, Tag("any-class")],
    Discriminator(_kind),
]


@dataclass(frozen=True, kw_only=True)
class DecideConfig:
    margin: Positive | None = None
    metric: str | None = None
    baseline: str | None = None
    max_seeds: Annotated[int, Ge(3), Le(1000)] = 12
    budgets: Annotated[tuple[Positive, ...], BeforeValidator(_listed)] = ()


@dataclass(frozen=True, kw_only=True)
class TuneConfig:
    lr: Literal["auto"] | bool = "auto"
    weight_decay: bool = False


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig:
    freeze: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    lora_rank: Count | None = None
    lora_alpha: Positive | None = None
    lora_modules: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()

    @property
    def lora_scale(self) -> float:
        """With one α for all ranks, the best learning rate hardly depends on the rank."""
        return (self.lora_alpha or 32) / (self.lora_rank or 1)


@dataclass(frozen=True, kw_only=True)
class ModelChoices:
    """The groups that say which classes a model is built from. A model's folder stores them too."""

    arch: Architecture
    task: Component
    pe: Component
    attention: Component = field(default_factory=PARTS["attention"].copy)
    ffn: Component = field(default_factory=PARTS["ffn"].copy)
    norm_layer: Component = field(default_factory=PARTS["norm_layer"].copy)
    block: Component = field(default_factory=PARTS["block"].copy)
    stack: Component = field(default_factory=PARTS["stack"].copy)


@dataclass(frozen=True, kw_only=True)
class Config(ModelChoices):
    size: str
    recipe: str
    model: ModelConfig
    data: DataConfig
    tokenizer: TokenizerConfig
    optim: OptimConfig
    trainer: TrainerConfig
    checkpoint: CheckpointConfig
    logger: Logger
    seed: Natural
    losses: dict[str, Component] = field(default_factory=dict)
    callbacks: dict[str, Component] = field(default_factory=dict)
    observers: dict[str, Component] = field(default_factory=dict)
    init: str | None = None
    finetune: FinetuneConfig = FinetuneConfig()
    pretraining: str | None = None
    experiment: str | None = None
    study: Annotated[str, AfterValidator(_folder_name)] | None = None
    decide: DecideConfig = DecideConfig()
    tune: TuneConfig = TuneConfig()
    match: Literal["parameters", "flops", "seconds"] | None = None
    budget: Positive = 1.0
    """Which of `decide.budgets` the study has scaled its steps to."""
    trial: Literal["val/loss", "val"] | None = None
    """What a tuning trial is scored on: the validation loss alone, or every metric of that split."""
    design: Literal["grid", "fraction"] = "grid"
    rung: Positive | None = None
    tokens_per_parameter: Positive | Literal["auto"] = "auto"
    row: str | None = None
    varied: dict[str, str] = field(default_factory=dict)
    config_files: dict[str, str] = field(default_factory=dict)
    """The user's own files that it was composed from: the path of each, by its name in a config folder."""
    output_dir: str = "outputs"
    existing: Literal["ask", "rerun", "reuse"] = "ask"
    dry_run: bool = False

    @property
    def pass_tokens(self) -> int:
        """About how many tokens one pass reads, if a single device takes the whole batch."""
        tokens = self.data.batch_tokens // self.trainer.accumulate_grad_batches
        return min(tokens, self.trainer.device_batch_tokens or tokens)

    @property
    def asks_of_a_study(self) -> list[str]:
        """Those of its settings that no single run can follow."""
        asked = {
            "decide.margin": self.decide.margin,
            "decide.budgets": self.decide.budgets,
            "tune.lr": self.tune.lr is True,
            "tune.weight_decay": self.tune.weight_decay,
            f"match={self.match}": self.match,
        }
        return [key for key, value in asked.items() if value]
