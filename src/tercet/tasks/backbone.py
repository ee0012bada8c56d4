"""An imported model without a head that we know. It gives vectors, and is a start for fine-tuning."""

from dataclasses import dataclass

from torch import Tensor, nn

from tercet.data.dataset import Split
from tercet.data.examples import Batch, Example, Examples
from tercet.errors import InputError
from tercet.nn.architectures import Transformer
from tercet.nn.config import ModelConfig
from tercet.tasks.downstream import Downstream

_NO_HEAD = "This model has no head to score. Fine-tune it first: tercet train task=classification init=MODEL."


@dataclass(frozen=True)
class Backbone(Downstream):
    layout = "passages"
    architectures = ("encoder", "decoder")

    pooled: bool = False
    """Whether it has BERT's pooler, which a classifier can start from."""

    def heads(self, config: ModelConfig) -> dict[str, nn.Module]:
        if not self.pooled:
            return {}
        return {"label_head": nn.ModuleDict({"pooler": nn.Linear(config.d_model, config.d_model)})}

    def examples(self, split: Split) -> Examples[Example]:
        raise InputError(_NO_HEAD)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        raise InputError(_NO_HEAD)
