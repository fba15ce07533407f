"""How long a fine-tuning run is, its learning rate, and when it validates. It reads no clock and no model."""

import math
from dataclasses import dataclass

_WARM_UP = 0.05  # Shares of the run
_FULL_RATE = 0.5


def steps_for(pictures: int, batch_size: int) -> int:
    """A few pictures are soon learnt by heart, while many need at least six passes."""
    return math.ceil(max(40 * math.sqrt(pictures), 6 * pictures / batch_size))


@dataclass
class Plan:
    """The rate is full for half of the run, and then falls in a line to 0 at `end`, wherever that has moved to.

    Args:
        limit: the most steps that the run may take.
        validations: how many a run has that is not stopped early.
        patience: after this many in a row without a better score, the run gets one more stretch, in which its rate
            falls. A model that is stopped at the full rate is worse than it need be.
    """

    limit: int
    validations: int
    patience: int
    end: int = 0
    step: int = 0
    level: float = 1.0
    validated: int = 0  # the step of the last validation
    best: float = 0.0
    stale: int = 0

    def __post_init__(self) -> None:
        self.end = self.end or self.limit

    @property
    def stalled(self) -> bool:
        return self.stale >= self.patience

    @property
    def _stretch(self) -> int:
        return math.ceil(self.end / self.validations)

    @property
    def validations_left(self) -> int:
        return 1 if self.stalled else max(1, round((self.end - self.validated) / self._stretch))

    @property
    def validation_is_due(self) -> bool:
        since = self.step - self.validated
        return since > 0 and (self.step >= self.end or (since >= self._stretch and self.validations_left > 1))

    def next_rate(self) -> float:
        """Count one step, and give its share of the full learning rate."""
        self.step += 1
        if self.stalled or self.step > _FULL_RATE * self.end:
            left = self.end - self.step + 1
            self.level *= left / (left + 1)
        return self.level * min(1.0, self.step / (_WARM_UP * self.end))

    def record(self, score: float) -> None:
        """Take a validation's score. While that is 0, the model has yet to start learning."""
        self.validated = self.step
        if self.stalled:
            return
        self.stale = self.stale + 1 if self.best > 0 and score <= self.best else 0
        self.best = max(self.best, score)
        if self.stalled:
            self.limit = self.end = min(self.end, self.step + self._stretch)

    def seconds_left(self, a_step: float, a_validation: float) -> float:
        return (self.end - self.step) * a_step + self.validations_left * a_validation

    def fit_into(self, seconds: float, a_step: float, a_validation: float) -> None:
        """Move `end` so that the rest takes `seconds`. Validations that would take over a quarter of that are fewer."""
        if not self.validated:
            self.validations = max(1, min(self.validations, int(seconds / 4 / a_validation)))
        steps = int((seconds - self.validations_left * a_validation) / a_step)
        self.end = min(self.limit, self.step + max(steps, 1))
