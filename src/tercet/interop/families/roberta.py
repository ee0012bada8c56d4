"""RoBERTa (Liu et al., 2019) and XLM-R (Conneau et al., 2020): BERT's block, with one segment for all tokens."""

from torch import Tensor
from torch.nn import functional as F

from tercet.interop.families.base import Config
from tercet.interop.families.bert import Bert, encoder_heads, encoder_modules
from tercet.interop.shapes import Shape

_CLASSIFIER = {"label_head.pooler": "classifier.dense", "label_head.output": "classifier.out_proj"}


class Roberta(Bert):
    """Its first position is the row after the pad token's number."""

    title = "RoBERTa"
    model_type = "roberta"
    prefix = "roberta."
    fixed = Bert.fixed | {"model.max_segments": 1, "model.activation": "gelu"}
    settings = {ours: theirs for ours, theirs in Bert.settings.items() if ours != "model.activation"}
    defaults = Bert.defaults | {"pad_token_id": 1}
    only = Bert.only | {"hidden_act": "gelu"}  # Its head has a GELU whatever the blocks have.
    modules = encoder_modules("roberta") | {
        "token_head": "lm_head",
        "token_head.transform.0": "lm_head.dense",
        "token_head.transform.2": "lm_head.layer_norm",
        "token_head.table": "lm_head.decoder",
    }
    heads = encoder_heads("Roberta", _CLASSIFIER)
    copies = {"lm_head.bias": ("lm_head.decoder.bias",)}
    tokenizer_class = "RobertaTokenizer"
    specials = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}

    @property
    def offset(self) -> int:
        return self.config["pad_token_id"] + 1

    def shape(self) -> Shape:
        return super().shape() | {"model.max_length": self.config["max_position_embeddings"] - self.offset}

    @classmethod
    def config_for(cls, shape: Shape, tokens: Config) -> Config:
        rows = shape["model.max_length"] + tokens["pad_token_id"] + 1
        return super().config_for(shape, tokens) | {
            "max_position_embeddings": rows,
            "type_vocab_size": 1,
            "hidden_act": "gelu",
        }

    def to_ours(self, name: str, weight: Tensor) -> Tensor:
        return weight[self.offset :] if "positions" in name else weight[:1] if "segments" in name else weight

    def to_theirs(self, name: str, weight: Tensor) -> Tensor:
        return F.pad(weight, (0, 0, self.offset, 0)) if "positions" in name else weight


class XlmRoberta(Roberta):
    title = "XLM-R"
    model_type = "xlm-roberta"
    heads = encoder_heads("XLMRoberta", _CLASSIFIER)
    tokenizer_class = "XLMRobertaTokenizer"
