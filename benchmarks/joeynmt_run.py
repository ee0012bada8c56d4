"""Train JoeyNMT for a set time on the files of the current folder. It runs in JoeyNMT's own environment.

The block, initialisation and search are those of its IWSLT Transformer. The schedule is the one that all peers get.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from joeynmt.config import parse_global_args
from joeynmt.prediction import predict, prepare
from joeynmt.training import TrainManager

NEVER = 10**9


class TimedSchedule:
    def __init__(self, manager: TrainManager, settings: dict[str, Any]) -> None:
        self.manager, self.settings, self.start = manager, settings, time.perf_counter()

    def step(self, _: int) -> None:
        spent, warm_up = (time.perf_counter() - self.start) / self.settings["seconds"], self.settings["warm_up"]
        for group in self.manager.optimizer.param_groups:
            group["lr"] = self.settings["lr"] * min(spent / warm_up, (1 - spent) / (1 - warm_up))
        self.manager.stats.is_max_update = spent >= 1

    def state_dict(self) -> dict[str, Any]:
        return {}


def config(settings: dict[str, Any]) -> dict[str, Any]:
    embeddings = {"embedding_dim": settings["width"], "scale": True, "dropout": 0.0}
    stack = {"type": "transformer", "hidden_size": settings["width"], "embeddings": embeddings, "layer_norm": "pre"}
    sides = {side: {"lang": side, "level": "word", "voc_file": "vocabulary"} for side in ("src", "trg")}
    return {
        "name": "peer",
        "model_dir": ".",
        "use_cuda": False,
        "data": {"dataset_type": "plain", "train": "train", "dev": "val", **sides},
        "model": {
            "initializer": "xavier_uniform",
            "embed_initializer": "xavier_uniform",
            "bias_initializer": "zeros",
            "tied_embeddings": True,
            "tied_softmax": True,
            **{name: stack | settings["block"] | {"num_layers": depth} for name, depth in settings["layers"].items()},
        },
        "training": {
            "optimizer": "adam",
            "adam_betas": [0.9, 0.98],
            "learning_rate": 1e-6,
            "scheduling": "warmupinversesquareroot",  # It insists on one. Ours takes its place.
            "normalization": "tokens",
            "label_smoothing": 0.1,
            "batch_type": "token",
            "batch_size": settings["batch_tokens"],
            **dict.fromkeys(["epochs", "logging_freq", "validation_freq"], NEVER),
        },
        "testing": {"beam_size": settings["beam"], "beam_alpha": 1.0, "batch_size": 16, "max_output_length": 60},
    }


def main(settings: dict[str, Any]) -> None:
    args = parse_global_args(config(settings))
    model, train, val, _ = prepare(args, rank=0, mode="train")
    manager = TrainManager(
        model=model,
        model_dir=args.model_dir,
        device=args.device,
        n_gpu=0,
        rank=0,
        autocast=args.autocast,
        train_args=args.train,
        dev_args=args.test,
    )
    manager.scheduler, manager.scheduler_step_at = TimedSchedule(manager, settings), "step"
    manager.train_and_validate(train, val)
    tokens = predict(model, val, args.device, 0, args=args.test, autocast=args.autocast)[3]
    Path("outputs.json").write_text(json.dumps([" ".join(line) for line in tokens]))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
