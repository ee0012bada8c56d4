"""Set 40 ideas against `recipe=modern`, one after another. The arguments are the arena's folder and its rules."""

import sys

import tercet

START = "task=lm recipe=modern model.activation=relu data.batch_tokens=1024 data.length=64"
START += " model.d_model=96 model.n_layers=2 model.d_ff=256"

SETTINGS = [
    "optim.lr=0.03",
    "optim.lr=0.014",
    "optim.adam_lr_share=0.8",
    "optim.adam_lr_share=0.2",
    "optim.gain_lr_share=1",
    "optim.momentum=0.95",
    "optim.momentum=0.8",
    "optim.betas=[0.9,0.99]",
    "optim.weight_decay=0",
    "optim.weight_decay=0.3",
    "optim.warmup=0",
    "optim.warmup=0.15",
    "optim.decay_share=1",
    "optim.decay_share=0.3",
    "optim.final_lr_share=0.1",
    "optim.schedule=cosine",
    "optim.clip_norm=0.5",
    "checkpoint.select=average",
    "model.activation=gelu",
    "model.activation=relu2",
    "ffn=swiglu model.d_ff=176",
    "norm_layer=rmsnorm",
    "model.qk_norm=true",
    "model.tie_embeddings=false model.embedding_offsets=false",
    "model.embedding_norm=true",
    "model.bias=true",
    "model.n_heads=2",
    "model.n_kv_heads=2",
    "model.norm=post",
    "model.dropout=0.05",
    "pe.base=100",
]
CLASSES = {
    "attention": ["SmearedKeys", "GatedHeads", "HalfRotated"],
    "block": ["ConvolvedInput", "ScaledBranches", "FeedForwardFirst"],
    "stack": ["EmbeddingSkips", "NeighbourProducts"],
    "losses.z_loss": ["ZLoss"],
}

arena, *rules = sys.argv[1:]
ideas = {settings: settings for settings in SETTINGS}
ideas |= {name: f"{group}._target_=ideas.{name}" for group, names in CLASSES.items() for name in names}

print(tercet.challenge(arena, *START.split(), *rules).reason)
for note, overrides in ideas.items():
    entry = tercet.challenge(arena, *overrides.split(), note=note)
    print(note, entry.outcome, entry.difference, entry.runs, flush=True)
print(tercet.challenge(arena, final=True).reason)
