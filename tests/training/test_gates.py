import pytest

from harness import only_run, train, weights

REZERO = """
import torch
from tercet.nn.block import FeedForward

class ReZero(FeedForward):
    def __init__(self, config):
        super().__init__(config)
        self.gate = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return self.gate * super().forward(x)
"""


@pytest.mark.slow
def test_a_gate_that_cannot_open_gets_no_score_and_the_cure_works(tmp_path, corpus):
    (tmp_path / "rezero.py").write_text(REZERO)
    settings = [*corpus["lm"], "trainer.max_steps=2", "ffn._target_=rezero.ReZero"]

    assert "feed_forward.output.weight both start at zero" in train("shut", *settings, cwd=tmp_path).refused()
    train("open", *settings, "model.initialisation=modern", cwd=tmp_path).succeeded()
    assert weights(only_run(tmp_path / "open"))["decoder.blocks.0.feed_forward.gate"] != 0
