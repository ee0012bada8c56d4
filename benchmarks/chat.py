"""A published chat model: how fast it replies beside `transformers`, and what fine-tuning it with adapters takes."""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
import transformers

import tercet
from tercet.allocator import keep_memory
from tercet.config.schema import DataConfig
from tercet.data.dataset import Dataset
from timing import Row, in_turns, speed_up, spread

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
N_TOKENS = 64
FINE_TUNE = f"task=chat init={MODEL} finetune.lora_rank=8 data.batch_tokens=512 data.length=256"
CONVERSATIONS = {"train": 200, "val": 10, "test": 40}
KEYS = ("role", "content")


def replies() -> Iterator[Row]:
    """Greedy, from the message to the text. The peer counts in the quicker of its two precisions."""
    keep_memory()
    model, tokenizer = tercet.load(MODEL, device="cpu"), transformers.AutoTokenizer.from_pretrained(MODEL)
    peers = {
        name: transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
        for name, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items()
    }
    texts = {}

    def reply(rival: str) -> None:
        if rival == "Tercet":
            texts[rival] = model.chat(MESSAGES, temperature=0, max_tokens=N_TOKENS)
            return
        prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
        [tokens] = peers[rival].generate(**prompt, min_new_tokens=N_TOKENS, max_new_tokens=N_TOKENS, do_sample=False)
        texts[rival] = tokenizer.decode(tokens[-N_TOKENS:])

    seconds = in_turns({name: lambda _, name=name: reply(name) for name in ("Tercet", *peers)}, rounds=7)
    assert texts["Tercet"] == texts["fp32"], "The two did not do the same work."
    best = min(peers, key=lambda name: sum(seconds[name]))
    yield Row("SmolLM2-135M replies: tokens/s", spread([N_TOKENS / own for own in seconds["Tercet"]], "{:.1f}"))
    yield Row(f"The same, against `transformers` in {best}, its quicker", speed_up(seconds["Tercet"], seconds[best]))


def adapters() -> Iterator[Row]:
    """On the first conversations of each split of `data=chatbot_ko`. The memory is the peak of the whole command."""
    splits = Dataset(DataConfig(name="chatbot_ko", batch_tokens=512, length=256), "dialogues").corpus.splits

    def loss_after(settings: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            for name, count in CONVERSATIONS.items():
                chats = ([dict(zip(KEYS, said.split(": ", 1), strict=True)) for said in one] for one in splits[name]())
                Path(folder, f"{name}.json").write_text(json.dumps([{"messages": one} for one in islice(chats, count)]))
            files = " ".join(f"data.{name}={name}.json" for name in CONVERSATIONS)
            command = f"-m tercet train {FINE_TUNE} {settings} data=files {files} logger=none"
            subprocess.run([sys.executable, *command.split()], cwd=folder, check=True, capture_output=True)
            [result] = Path(folder).glob("outputs/*/result.json")
            return json.loads(result.read_text())["metrics"]["test/loss"]

    after = loss_after("trainer.max_steps=20 trainer.val_every_n_steps=20")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    before = loss_after("trainer.max_steps=1 optim.lr=1e-12")
    yield Row("SmolLM2-135M, 20 steps with adapters: test loss", f"{before:.2f} to {after:.2f}, in {peak / 1e9:.1f} GB")
