"""Trying a user's part on random inputs. One that sees the future gives the best-looking curve of any study."""

from dataclasses import replace

import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.nn.cache import Cache
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.positions import PositionEncoding
from tercet.nn.stack import Stack

_LONGEST = 128
_TOLERANCE = 1e-4  # Of the largest output. Rounding in fp32 stays far below it.


@torch.no_grad()
def check_part(title: str, config: ModelConfig, arch: Architecture, length: int, cacheable: bool) -> None:
    """Refuse the part in `config`, which `title` names, if a token's state depends on what it must not."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        x = torch.randn(2, min(length, _LONGEST), config.d_model)
        if arch != "encoder":
            decoder = _one_block(config, causal=True)
            if _reads_beyond(decoder, x):
                raise InputError(
                    f"{title} lets a causal model see the future: a token's output changes with the tokens after it. "
                    "An attention must heed its mask, as mask.apply(scores) does, and no part may pool positions."
                )
            if cacheable and not _decodes_alike(decoder.eval(), x):
                raise InputError(
                    f"{title} gives other outputs with the cache. Mend it, or remove its `cacheable = True`."
                )
        if arch != "decoder" and _reads_beyond(_one_block(config, causal=False), x):
            raise InputError(
                f"{title} lets padding change the output of the real tokens. "
                "An attention must heed its mask, as mask.apply(scores) does, and no other part may mix positions."
            )


def _one_block(config: ModelConfig, causal: bool) -> Stack:
    stack = Stack(replace(config, dropout=0.0), PositionEncoding(config), 1, causal)
    for parameter in stack.parameters():  # A gate that starts at zero would hide what lies behind it.
        parameter.add_(torch.randn_like(parameter), alpha=config.d_model**-0.5)
    return stack


def _reads_beyond(stack: Stack, x: Tensor) -> bool:
    """Whether the last row's first tokens notice the rest, which is their future or else their padding."""

    def read(x: Tensor, end: int, training: bool) -> Tensor:
        real = torch.ones(x.shape[:2], dtype=torch.bool)
        real[-1, end:] = False
        torch.default_generator.manual_seed(0)  # The same noise each time, should it draw any.
        return stack.train(training)(x, None if stack.causal else real)[-1, :end]

    for end in (1, x.size(1) // 3, x.size(1) - 1):
        changed = x.clone()
        changed[-1, end:] = 3 * torch.randn_like(x[-1, end:]) + 1
        if _differ(read(x, end, True), read(changed, end, True)):  # A batch norm leaks in training alone.
            return True
        if _differ(read(x, end, False), read(changed[:, : end + 1], end, False)):
            return True
    return False


def _decodes_alike(stack: Stack, x: Tensor) -> bool:
    cache = Cache()
    pieces = [stack(piece, cache=cache) for piece in x.tensor_split([2, 3, -1], dim=1)]
    return not _differ(stack(x), torch.cat(pieces, dim=1))


def _differ(expected: Tensor, found: Tensor) -> bool:
    return bool((expected - found).abs().max() > _TOLERANCE * expected.abs().max())
