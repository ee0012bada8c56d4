# rating.py
from dataclasses import dataclass

import numpy as np

from tercet.data.examples import Exercise, Listed
from tercet.nn.heads import StateHead, picked
from tercet.tasks.downstream import Downstream


@dataclass(frozen=True)
class Rating(Downstream):
    layout = "labelled"
    architectures = ("encoder",)

    scale: float = 1.0  # A field is a setting: task.scale.

    def heads(self, config):
        return {"state_head": StateHead(config, 1)}

    def examples(self, split):
        framed = self.framing.frame_all([(text,) for _, text in split.records()])
        ratings = np.array([[float(label) / self.scale] for label, _ in split.records()], np.float32)
        at_cls = np.array([0])
        exercises = [
            Exercise(one.tokens, at_cls, rating, segments=one.segments) for one, rating in zip(framed, ratings)
        ]
        return Listed.of(exercises, self.framing.notes(framed, f"{split.name} texts"))

    def measure(self, model, batch):
        errors = model.state_head(picked(model.read(batch).last, batch["places"]))[:, 0] - batch["targets"]
        return {"loss": errors.square(), "absolute_loss": errors.abs() * self.scale}
