"""The families of `transformers` that are configs of our one block. Each is a file of names and settings."""

from tercet.interop.families.bart import Bart
from tercet.interop.families.base import Family
from tercet.interop.families.bert import Bert
from tercet.interop.families.distilbert import DistilBert
from tercet.interop.families.gpt2 import Gpt2
from tercet.interop.families.llama import Llama
from tercet.interop.families.marian import Marian
from tercet.interop.families.mistral import Mistral
from tercet.interop.families.qwen import Qwen2, Qwen3
from tercet.interop.families.roberta import Roberta, XlmRoberta
from tercet.interop.families.t5 import T5

FAMILIES: dict[str, type[Family]] = {
    family.model_type: family
    for family in (Bert, Roberta, XlmRoberta, DistilBert, Gpt2, Llama, Mistral, Qwen2, Qwen3, Marian, Bart, T5)
}
"""By `model_type`. A model that fits several, and started from none, is exported as the first."""
