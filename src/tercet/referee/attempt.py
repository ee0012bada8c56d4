"""One challenger against the champion of the moment, from its overrides to its entry."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tercet.console import notice
from tercet.errors import DivergedError, HopelessError, InputError, LeakError, RuleError
from tercet.referee import fair_play
from tercet.referee.arena import Arena, Contender, Entry, champion_in
from tercet.referee.entering import Idea, enter, measure
from tercet.referee.rule import Ruling, decide, pooled_variance, seeds_for
from tercet.referee.runs import Runner, validation_losses
from tercet.studies.scores import lower_is_better


class _ChampionError(Exception):
    """The champion could not be trained. That is no fault of the challenger's, and so gets no entry."""


class Attempt:
    def __init__(self, arena: Arena, idea: Idea, stored_source: Path | None = None) -> None:
        self.arena = arena
        self.idea = idea
        self.stored_source = stored_source
        self.rules = replace(arena.rules, timeout=idea.timeout or arena.rules.timeout)
        self.runner = Runner(arena, self.rules)
        self.sign = -1 if lower_is_better(self.rules.metric) else 1  # From a difference to a gain.
        self.ledger = arena.ledger()
        self.title = champion_in(self.ledger)
        self.champion = arena.contender(self.title)
        self.entry = Entry(outcome="failed", reason="", metric=self.title.metric, champion=self.title.number)
        """What is known so far."""

    def run(self) -> Entry:
        """A new entry, or the ledger's own if this very call has been answered against this champion."""
        try:
            challenger = self._enter()
            if answer := self._earlier_answer(challenger):
                return answer
            self._judge(challenger)
        except _ChampionError as error:
            raise InputError(f"The champion cannot be trained: {error} Mend that, and repeat this call.") from None
        except HopelessError as error:
            self._update(outcome="rejected", reason=str(error))
        except (RuleError, LeakError) as error:
            self._update(outcome="refused", reason=str(error))
        except InputError as error:
            self._update(outcome="failed", reason=str(error))
        return replace(self.entry, reason=self.entry.reason.replace(f"{self.arena.path}/", ""))

    def _enter(self) -> Contender:
        config = self.idea.config(self.champion)
        self._update(changes=fair_play.changes_from(self.champion.config, replace(config, config_files={})))
        challenger = enter(self.arena, config, self.rules.timeout, self.stored_source)
        self._update(folder=challenger.name, diff=challenger.diff_from(self.champion))
        return challenger

    def _earlier_answer(self, challenger: Contender) -> Entry | None:
        asked = (challenger.name, self.idea.note, list(self.idea.overrides))
        for entry in self.ledger[self.title.number - 1 :]:
            was_judged = entry.takes_the_title or entry.outcome == "rejected"
            if was_judged and (entry.folder, entry.note, entry.overrides) == asked:
                return entry
        return None

    def _judge(self, challenger: Contender) -> None:
        if challenger == self.champion:
            self._update(outcome="rejected", reason="Its settings and its source are those of the champion.")
            return
        fair_play.require_same_rules(self.entry.changes, self.rules.budget)
        measures = measure(challenger, self.rules.timeout)
        fair_play.require_same_test(self.arena.contender(self.ledger[0]), challenger, measures, self.rules.metric)
        self.arena.store_measures(challenger, measures)

        earlier = [entry.differences for entry in self.ledger if entry.outcome != "final"]
        ruling = decide(self._gains(challenger), pooled_variance(self.ledger[0].scores, earlier), self.rules.margin)
        if ruling is None:
            raise _ChampionError("It diverges with every seed.")
        difference = self.sign * ruling.gain + 0.0  # Not -0.0.
        self._update(
            outcome="kept" if ruling.outcome == "beyond doubt" else "rejected",
            reason=self._reason(ruling),
            difference=difference,
            difference_low=difference - ruling.reach,
            difference_high=difference + ruling.reach,
        )

    def _gains(self, challenger: Contender) -> Iterator[float]:
        """Each takes a run of the challenger, and one of the champion unless an earlier attempt has paid for that."""
        for seed in seeds_for(len(self.ledger), self.title.number, self.rules.max_seeds):
            try:
                champions_run = self.runner.run(self.champion, seed)
                to_beat = self.runner.score(champions_run)
            except DivergedError:  # To pass the seed over can only favour the champion.
                notice(f"Seed {seed}: the champion diverges, so the seed is passed over.")
                continue
            except InputError as error:
                raise _ChampionError(error) from None

            entry = self.entry
            may_stop = not entry.runs and curves_foretell(self.rules.metric, self.champion, challenger)
            curve = validation_losses(champions_run) if may_stop else []
            steps = self.runner.steps(challenger, seed)
            self._update(runs=entry.runs + 1, seeds=[*entry.seeds, seed], steps=[*entry.steps, steps])
            self._update(champion_scores=[*entry.champion_scores, to_beat])
            score = self.runner.score(self.runner.run(challenger, seed, curve=curve))
            self._update(scores=[*entry.scores, score])
            notice(f"Seed {seed}: {score:.5g} against the champion's {to_beat:.5g}.")
            yield self.sign * (score - to_beat)

    def _reason(self, ruling: Ruling) -> str:
        match ruling.outcome:
            case "beyond doubt":
                return "The gain is beyond doubt."
            case "out of reach":
                return f"A gain of {self.rules.margin:g} is out of reach."
            case "out of seeds":
                return f"The gain is still in doubt after decide.max_seeds={self.rules.max_seeds}."

    def _update(self, **facts: Any) -> None:
        self.entry = replace(self.entry, **facts)


def curves_foretell(metric: str, *contenders: Contender) -> bool:
    """Whether their losses during training are those of the same tokens, and rank them as `metric` will.

    They say too little of an accuracy or a BLEU, which label smoothing raises along with the loss.
    """
    kinds = {
        (one.measures.fingerprints["tokenizer"], one.measures.loss_name, one.config.data.length) for one in contenders
    }
    return len(kinds) == 1 and metric in ("loss", "perplexity", contenders[0].measures.per_byte_metric)
