"""What the tasks share whose targets are tokens."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from tercet.bounds import Rate
from tercet.data.batching import Counts
from tercet.data.examples import NO_LABEL, Batch
from tercet.data.prepare import Split
from tercet.nn.architectures import MakePositions, Transformer
from tercet.nn.config import Architecture, ModelConfig
from tercet.nn.embedders import TokenEmbedder
from tercet.nn.heads import LabelHead, TokenHead, picked
from tercet.nn.loss import TokenLoss
from tercet.tasks.base import Loss, Task, perplexity


@dataclass(frozen=True)
class TokenTask(Task):
    """It predicts tokens and, if it has labels, one for each example."""

    label_smoothing: Rate = 0.0

    @property
    def n_segments(self) -> int:
        return 0

    @property
    def n_labels(self) -> int:
        return 0

    def context_embedder(self, config: ModelConfig) -> nn.Module | None:
        return None

    def build_model(self, arch: Architecture, config: ModelConfig, positions: MakePositions) -> Transformer:
        embedder = TokenEmbedder(config, self.tokenizer.size, self.n_segments)
        heads: dict[str, nn.Module] = {"token_head": TokenHead(config, embedder.tokens)}
        if self.n_labels:
            heads["label_head"] = LabelHead(config, self.n_labels, pooled=arch != "decoder")
        return Transformer(arch, config, positions, embedder, self.context_embedder(config), **heads)

    def loss(self, model: Transformer, batch: Batch, whole: Counts) -> Loss:
        scored, logits = self.score(model, batch, self.label_smoothing)
        objective = scored.objective / max(1, whole.targets)
        if logits is not None:
            objective = objective + F.cross_entropy(logits, batch["labels"], reduction="sum") / whole.examples
        return Loss(objective, scored.nats.sum())

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        scored, _ = self.score(model, batch)
        return {"loss": scored.nats, "accuracy": scored.correct}

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        return {"perplexity": perplexity(means["loss"])}

    def score(self, model: Transformer, batch: Batch, smoothing: float = 0.0) -> tuple[TokenLoss, Tensor | None]:
        """The tokens' loss, and the logits of the labels (B, labels) if there are any."""
        states = model.read(batch)
        scored = model.token_head.loss(states.last, batch["places"], batch["targets"], smoothing)
        return scored, model.label_head(picked(states.first, batch["label_places"])) if self.n_labels else None


def label_measures(name: str, logits: Tensor | None, batch: Batch) -> dict[str, Tensor]:
    if logits is None:
        return {}
    labelled = batch["labels"] != NO_LABEL
    logits, labels = logits[labelled], batch["labels"][labelled]
    nats = F.cross_entropy(logits, labels, reduction="none")
    return {f"{name}_loss": nats, f"{name}_accuracy": logits.argmax(dim=-1) == labels}
