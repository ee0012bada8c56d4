"""The optimiser, and the schedule of its learning rate.

Muon for the blocks' matrices and AdamW for the rest are one optimiser. Without Muon it is plain AdamW.
`optim.algorithm` names any other.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.adamw import adamw

from tercet.config.components import instantiate
from tercet.config.schema import OptimConfig
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.block import ShortConvolution
from tercet.nn.embedders import InputLinear, TokenEmbedder
from tercet.nn.heads import TokenHead
from tercet.nn.layers import row_blocks
from tercet.nn.positions import Learned, Relative

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. (2024): steep at 0, at the price of never settling on 1.
_ITERATIONS = 5
_LONG_AGO = 2.0**23  # At such a step Adam's bias correction is 1, as BERT's optimiser has it throughout.
_PAPER_WARMUP = 4000


def build_optimiser(model: Transformer, config: OptimConfig, dtype: torch.dtype) -> torch.optim.Optimizer:
    if config.algorithm is None:
        return MuonAdamW(model, config, dtype)
    if isinstance(first := next(model.parameters()), DTensor):
        _require_sharded_step(first, config)
    return _users_optimiser(model, config)


def check_optimiser(config: OptimConfig) -> None:
    """Refuse a user's optimiser or schedule that cannot be built, before there is a model."""
    if config.algorithm is not None:
        _users_optimiser(nn.Linear(2, 2), config)
    Schedule(config, steps=100, d_model=2)(100)


def _users_optimiser(model: nn.Module, config: OptimConfig) -> torch.optim.Optimizer:
    """Norms and biases do not decay. The groups keep the model's order, for the reason that `MuonAdamW` gives."""
    runs = groupby(model.parameters(), key=lambda parameter: parameter.ndim > 1)
    groups = [{"params": list(run)} | ({} if matrices else {"weight_decay": 0.0}) for matrices, run in runs]
    offered = {"lr": config.lr or 1.0, "weight_decay": config.weight_decay}
    built = instantiate(config.algorithm or {}, torch.optim.Optimizer, "optim.algorithm", groups, **offered)
    if config.weight_decay and not built.defaults.get("weight_decay"):
        raise InputError(f"{type(built).__name__} takes no weight_decay. Set optim.weight_decay=0.")
    return built


def _require_sharded_step(matrix: Tensor, config: OptimConfig) -> None:
    trial = nn.ParameterList([torch.ones_like(matrix)])
    trial[0].grad = torch.ones_like(matrix)
    optimiser = _users_optimiser(trial, config)
    try:
        optimiser.step()
    except (RuntimeError, NotImplementedError):
        raise InputError(
            f"{type(optimiser).__name__} cannot move sharded weights. Use trainer=ddp, or another optim."
        ) from None


class MuonAdamW(torch.optim.Optimizer):
    """Has one parameter group, in the model's order, so that a checkpoint means the same sharded and whole."""

    def __init__(self, model: Transformer, config: OptimConfig, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is that of Muon's iteration. bf16 is quick, but its rounding shows in the weights."""
        super().__init__(model.parameters(), {"lr": 0.0})
        self.config, self.dtype = config, dtype
        blocks = model.blocks() if config.muon else []
        by_block = [[layer for layer in block.modules() if isinstance(layer, nn.Linear)] for block in blocks]
        self._matrices: dict[Tensor, list[int]] = {layer.weight: row_blocks(layer) for layer in chain(*by_block)}
        self._muon_decay = config.weight_decay / model.config.width_ratio
        self._adam_rates = _adam_rates(model, config)
        # Muon needs whole matrices. Sharded ones are gathered a block at a time, so that no rank holds them all.
        sharded = any(isinstance(matrix, DTensor) for matrix in self._matrices)
        weights_by_block = [[layer.weight for layer in layers] for layers in by_block]
        self._together = weights_by_block if sharded else [list(self._matrices)]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        (group,) = self.param_groups
        others = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None and parameter not in self._matrices:
                others[self._adam_rates[parameter]].append(parameter)
        with torch.no_grad():
            for matrices in self._together:
                self._muon([matrix for matrix in matrices if matrix.grad is not None], group["lr"])
            for (share, weight_decay), alike in others.items():
                self._adamw(alike, group["lr"] * self.config.adam_lr_share * share, weight_decay)
        return loss

    def _muon(self, parameters: list[Any], lr: float) -> None:
        if not parameters:
            return
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        beta = self.config.momentum
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        updates = list(map(whole, torch._foreach_lerp(gradients, momenta, beta)))  # Nesterov.
        by_shape = defaultdict(list)
        for parameter, update in zip(parameters, updates, strict=True):
            for matrix in update.split(self._matrices[parameter]):
                by_shape[matrix.shape].append(matrix)
        for alike in by_shape.values():
            torch._foreach_copy_(alike, orthogonalise(torch.stack(alike), self.dtype).unbind())
        shards = [_shard(parameter) for parameter in parameters]
        torch._foreach_mul_(shards, 1 - lr * self._muon_decay)
        torch._foreach_sub_(shards, list(map(_local_part, updates, parameters)), alpha=lr)

    def _adamw(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.tensor(0.0 if self.config.bias_correction else _LONG_AGO)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
            state["step"] = state["step"].to(parameter.device)  # Loading leaves it on the CPU.
        adamw(
            [_shard(parameter) for parameter in parameters],
            [_shard(parameter.grad) for parameter in parameters],
            [_shard(state["exp_avg"]) for state in states],
            [_shard(state["exp_avg_sq"]) for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            lr=lr,
            beta1=self.config.betas[0],
            beta2=self.config.betas[1],
            eps=self.config.eps,
            weight_decay=weight_decay,
            amsgrad=False,
            maximize=False,
        )


def _adam_rates(model: Transformer, config: OptimConfig) -> dict[Tensor, tuple[float, float]]:
    """Each parameter's share of Adam's rate, and its weight decay. Under `model.mup` their product stays as it is."""
    shares: dict[Tensor, float] = {}
    gains: set[Tensor] = {parameter for parameter in model.parameters() if parameter.ndim <= 1}
    for layer in model.modules():
        if isinstance(layer, TokenEmbedder):
            shares |= dict.fromkeys(layer.parameters(), model.config.table_rate)
        elif isinstance(layer, TokenHead | Learned | Relative):
            shares[layer.table.weight] = model.config.table_rate
        elif isinstance(layer, nn.Linear) and not isinstance(layer, InputLinear):
            shares[layer.weight] = 1 / model.config.width_ratio
        elif isinstance(layer, ShortConvolution) and config.gain_lr_share != 1:
            # It acts on each channel alone, as a norm does. Without the setting it counts as a matrix, and decays.
            gains.add(layer.weight)
    rates: dict[Tensor, tuple[float, float]] = {}
    for parameter in model.parameters():
        share = shares.get(parameter, 1.0)
        rates[parameter] = (config.gain_lr_share, 0.0) if parameter in gains else (share, config.weight_decay / share)
    return rates


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of each matrix (N, rows, columns) near 1, or near √(rows / columns) if it is tall."""
    _, rows, columns = matrices.shape
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT if rows <= columns else x.mT @ x  # The smaller of the two.
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a) if rows <= columns else torch.baddbmm(x, x, polynomial, beta=a)
    return x * (rows / columns) ** 0.5 if rows > columns else x


def whole(tensor: Tensor) -> Tensor:
    """Gather a tensor if it is sharded. Every rank must take part."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _shard(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _local_part(update: Tensor, parameter: Tensor) -> Tensor:
    """What this rank holds of a whole update to a parameter."""
    if not isinstance(parameter, DTensor):
        return update
    return distribute_tensor(update, parameter.device_mesh, parameter.placements, src_data_rank=None).to_local()


@dataclass(frozen=True)
class Schedule:
    config: OptimConfig
    steps: int
    d_model: int

    @property
    def warmup(self) -> int:
        """`optim.warmup` counts steps or, below 1, a share of the run."""
        return math.ceil(self.config.warmup * (self.steps if self.config.warmup < 1 else 1))

    @property
    def peak(self) -> float:
        """Without `optim.lr`, that of Vaswani et al. A warm-up scaled to a short run keeps the paper's peak."""
        if self.config.lr is not None:
            return self.config.lr
        return (self.d_model * (self.warmup if self.config.warmup >= 1 else _PAPER_WARMUP)) ** -0.5

    @cached_property
    def _users_share(self) -> Callable[[int], float] | None:
        if isinstance(self.config.schedule, str):
            return None
        return instantiate(self.config.schedule, Callable, "optim.schedule", steps=self.steps)  # type: ignore[arg-type]

    def __call__(self, step: int) -> float:
        """The rate of a step, counted from 1."""
        if self._users_share is not None:
            return self.peak * min(1.0, step / max(1, self.warmup)) * self._users_share(step)
        if step <= self.warmup:
            return self.peak * step / self.warmup
        if self.config.schedule == "inverse_sqrt":
            return self.peak * math.sqrt(max(1, self.warmup) / step)
        decay_steps = min(self.config.decay_share * self.steps, self.steps - self.warmup)
        left = min(1.0, (self.steps - step + 1) / max(1.0, decay_steps))  # The last step still moves.
        height = left if self.config.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2
        return self.peak * (self.config.final_lr_share + (1 - self.config.final_lr_share) * height)
