"""The training schedule: how many epochs each phase has, and their learning rates.

Recipes count optimizer steps, and training runs whole epochs. The schedule is a function of the
settings, the number of training videos and the history, so a resumed run needs no other state.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wsdec_theano.recipes import AUTO, Settings

History = Sequence[Mapping[str, Any]]
PRETRAINING, CYCLE, ANCHOR = "Pretraining", "L_c + L_s", "L_a"

# The metrics that the stopping rules read from the history. None depends on a timestamp.
HELD_OUT_L_C = "held_out_L_c"  # At the fake proposal.
HELD_OUT_METEOR = "held_out_METEOR"  # Of each sentence's best anchor.
HELD_OUT_TIED = "held_out_all_tied"
HELD_OUT_L_A = "held_out_L_a"
HELD_OUT_CYCLE_L_C = "held_out_cycle_L_c"  # At the localizer's segments.

# A metric has improved if it beats its best value by this fraction.
MIN_IMPROVEMENT = 0.1
# While the anchors tie for more than this fraction of the sentences, the captioner does not tell
# segments apart. Pretraining then continues, for at most MAX_TIED_WINDOWS plateau windows.
MAX_TIED_FRACTION, MAX_TIED_WINDOWS = 0.5, 10


def get_epoch_cycle(settings: Settings) -> list[str]:
    """Return the repeating sequence of losses that epochs train after pretraining (12, 23)."""
    cycle = [CYCLE] if settings.L_c or settings.L_s else []
    if not (settings.L_a or settings.L_m):
        return cycle
    cycles = cycle * (settings.anchor_every - 1)
    return [ANCHOR, *cycles] if settings.anchor_first else [*cycles, ANCHOR]


@dataclass(frozen=True)
class Schedule:
    """The epochs of one training run.

    While a phase can still stop early, its count is the earliest epoch at which it could stop, so
    the count grows with the history.

    Parameters
    ----------
    settings : Settings
        The recipe, with any overrides.
    video_count : int
        The number of training videos.
    """

    settings: Settings
    video_count: int

    def count_pretraining_epochs(self, history: History) -> int:
        """Return the number of pretraining epochs: `pretrain_step` in line 2 of Algorithm 1."""
        settings, limit = self.settings, self.settings.pretrain_epochs
        if limit == AUTO:
            limit = self._count_budgeted_pretraining_epochs()
        if settings.patience != AUTO:
            losses = [row[HELD_OUT_L_C] for row in history if HELD_OUT_L_C in row]
            return len(losses) if losses and min(losses) in losses[: -settings.patience] else limit

        rows, window = (
            [row for row in history if HELD_OUT_L_C in row],
            self._get_window(PRETRAINING),
        )
        losses = [
            -row[HELD_OUT_METEOR] if settings.needs_meteor else row[HELD_OUT_L_C] for row in rows
        ]
        for index, row in enumerate(rows[: MAX_TIED_WINDOWS * window]):
            if row.get(HELD_OUT_TIED, 0) > MAX_TIED_FRACTION:
                losses[index] = None
        return min(limit, find_plateau(losses, window))

    def count_epochs(self, epochs: int, history: History) -> int:
        """Return the number of epochs after pretraining, given a value of the `epochs` setting."""
        if epochs != AUTO:
            return epochs
        budget, cycle = self._count_budgeted_epochs(), get_epoch_cycle(self.settings)
        if self.settings.patience != AUTO:
            return budget
        # After the plateau, half a window runs on all videos at a tenth of the learning rate.
        final_cycles = math.ceil(self._get_window(self._get_monitored_phase()) / 2)
        return min(budget, self._find_plateau_epoch(history) + final_cycles * len(cycle))

    def get_decay(self, epoch: int, history: History) -> float:
        """Return the factor on the learning rate of `epoch`, which counts from the run's start."""
        settings, index = self.settings, epoch - self.count_pretraining_epochs(history)
        if index < 0:
            milestones, index = settings.pretrain_cuts, epoch
            fractions = settings.pretrain_cut_fractions
            progress = epoch / max(1, self._count_budgeted_pretraining_epochs())
        else:
            # Progress counts only the epochs of this epoch's loss.
            cycle, milestones = get_epoch_cycle(settings), settings.rate_cuts
            finished_cycles, position = divmod(index, len(cycle))
            phase = cycle[position]
            fractions = settings.anchor_cut_fractions if phase == ANCHOR else settings.cut_fractions
            finished = finished_cycles * cycle.count(phase) + cycle[:position].count(phase)
            progress = finished * len(cycle) / (cycle.count(phase) * self._count_budgeted_epochs())
        if milestones != (AUTO,):
            return 0.1 ** sum(index >= milestone for milestone in milestones)
        cut_count = sum(progress >= fraction for fraction in fractions)
        is_after_plateau = settings.patience == AUTO and not self.is_monitored(epoch, history)
        return 0.1 ** (cut_count + is_after_plateau)

    def is_monitored(self, epoch: int, history: History) -> bool:
        """Return whether a stopping rule is running in `epoch`, and needs held-out videos."""
        index = epoch - self.count_pretraining_epochs(history)
        if index < 0:
            return bool(self.settings.patience)
        return self.settings.patience == AUTO and index < self._find_plateau_epoch(history)

    def get_held_out_metric(self, epoch: int, history: History) -> str | None:
        """Return the name of the held-out loss to measure after `epoch`, if there is one."""
        index, cycle = (
            epoch - self.count_pretraining_epochs(history),
            get_epoch_cycle(self.settings),
        )
        if index < 0:
            return HELD_OUT_L_C
        return self._get_monitored_metric() if (index + 1) % len(cycle) == 0 else None

    def _get_monitored_phase(self) -> str:
        cycle = get_epoch_cycle(self.settings)
        return ANCHOR if ANCHOR in cycle else CYCLE

    def _get_monitored_metric(self) -> str:
        return HELD_OUT_L_A if self.settings.L_a else HELD_OUT_CYCLE_L_C

    def _find_plateau_epoch(self, history: History) -> int:
        """Return the number of epochs from the end of pretraining to the held-out plateau."""
        metric, window = self._get_monitored_metric(), self._get_window(self._get_monitored_phase())
        losses = [row[metric] for row in history if metric in row]
        return find_plateau(losses, window) * len(get_epoch_cycle(self.settings))

    def _get_window(self, phase: str) -> int:
        """Return `plateau_steps` in epochs of `phase`. One noisy measurement is not a plateau."""
        return max(2, round(self.settings.plateau_steps / self._count_steps_per_epoch(phase)))

    def _count_budgeted_pretraining_epochs(self) -> int:
        return math.ceil(self.settings.pretrain_steps / self._count_steps_per_epoch(PRETRAINING))

    def _count_budgeted_epochs(self) -> int:
        """Return `steps` in whole cycles of epochs, or `min_epochs` if that is more."""
        cycle = get_epoch_cycle(self.settings)
        cycle_count = round(self.settings.steps / sum(map(self._count_steps_per_epoch, cycle)))
        return max(self.settings.min_epochs, max(1, cycle_count) * len(cycle))

    def _count_steps_per_epoch(self, phase: str) -> int:
        settings = self.settings
        batch_sizes = {
            PRETRAINING: settings.pretrain_batch,
            CYCLE: settings.batch,
            ANCHOR: settings.anchor_batch,
        }
        return math.ceil(self.video_count / batch_sizes[phase])


def find_plateau(losses: Sequence[float | None], window: int) -> int:
    """Return the number of measurements after which `window` in a row have not improved.

    If that has not happened yet, the result is the earliest count at which it could. A loss of
    None postpones the plateau, and does not count as a best value.

    Examples
    --------
    >>> find_plateau([5, 3, 4, 3.5, 1], window=2), find_plateau([5, 3], window=2)
    (4, 4)
    """
    best, end = None, window + 1
    for count, loss in enumerate(losses, 1):
        if count > end:
            break
        if loss is None:
            end = count + window
        elif best is None or loss < best - MIN_IMPROVEMENT * abs(best):
            best, end = loss, count + window
    return end
