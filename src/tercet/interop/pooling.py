"""The files in which a sentence-transformers model says how it makes one vector of a text."""

from pathlib import Path

from tercet.errors import InputError
from tercet.files import write_json
from tercet.interop.vocabularies import read_json
from tercet.models.spec import SentencePooling

POOLING_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*Pooling/config.json",
)

_FLAGS = {  # In the order in which it joins their vectors.
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_STEPS = ("Transformer", "Pooling", "Normalize")


def read_pooling(folder: Path) -> SentencePooling | None:
    try:
        steps = {step["type"].rpartition(".")[2]: step["path"] for step in read_json(folder / "modules.json")}
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{folder / 'modules.json'} lists no modules with a type and a path. Mend or remove it."
        ) from None
    if "Pooling" not in steps:
        return None
    pooling = read_json(folder / steps["Pooling"] / "config.json")
    reading = read_json(folder / "sentence_bert_config.json")
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _FLAGS.items() if pooling.get(flag)]
    unsupported = [f"a {step} module" for step in steps if step not in _STEPS]
    if prompt := read_json(folder / "config_sentence_transformers.json").get("default_prompt_name"):
        unsupported.append(f"default_prompt_name={prompt}")
    length = reading.get("max_seq_length") or read_json(folder / "tokenizer_config.json").get("model_max_length")
    return SentencePooling(
        modes=(modes,) if isinstance(modes, str) else tuple(modes) or ("none",),
        normalise="Normalize" in steps,
        length=length if length and length < 2**31 else None,  # `transformers` writes 1e30 for no limit.
        lowercase=bool(reading.get("do_lower_case")),
        unsupported=tuple(unsupported),
    )


def write_pooling(rule: SentencePooling, width: int, folder: Path) -> None:
    steps = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{step}" if at else "",
            "type": f"sentence_transformers.models.{step}",
        }
        for at, step in enumerate(_STEPS[: 2 + rule.normalise])
    ]
    flags = {flag: mode in rule.modes for mode, flag in _FLAGS.items()}
    write_json(folder / "modules.json", steps)
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": width} | flags)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": rule.length, "do_lower_case": rule.lowercase})
