"""Keeping to a time budget, and saying so where that cannot be done."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numba.core import event

from trierec.progress import Progress

logger = logging.getLogger(__name__)

TEXT_SHARE = 0.25
"""Encoding the text counts against the budget only if it takes less than this share."""

FIXED_SECONDS, EVENTS_A_SECOND, ITEMS_A_SECOND = 12, 50_000, 4000
"""Roughly what a training with no steps at all takes on two cores: counting, the trie, and the smallest test."""


@dataclass
class Clock:
    """Shares out a time budget. What one stage leaves or overruns goes to, or comes from, those after it.

    Attributes:
        seconds: The budget, which runs from `started`.
        claims: The weight of each stage that is still to come.
    """

    seconds: float
    started: float = field(default_factory=time.monotonic)
    claims: dict[str, float] = field(default_factory=dict)

    def take(self, name: str) -> float:
        """Return the seconds for a stage. A tenth is kept back for what is not timed, such as validation."""
        claim = self.claims.pop(name, 1.0)
        left = self.started + self.seconds - time.monotonic()
        return 0.9 * max(left, 0.02 * self.seconds) * claim / (claim + sum(self.claims.values()))

    def check(self, events: int, items: int) -> None:
        """Warn if the budget is too short for data of this size."""
        if self.seconds < (least := FIXED_SECONDS + events / EVENTS_A_SECOND + items / ITEMS_A_SECOND):
            logger.warning(
                "The budget of %.0f s will probably be overrun, and the networks hardly trained. With this much data, "
                "counting, the trie and a small test take about %.0f s.",
                self.seconds,
                least,
            )

    @contextmanager
    def encoding(self, progress: Progress) -> Iterator[Progress]:
        """Follow the encoding of text. If it would eat the budget, say so at once, and start the budget after it."""
        reports: list[tuple[float, int]] = []
        is_long = False

        def watch(task: str, done: int, total: int) -> None:
            nonlocal is_long
            reports.append((time.monotonic(), done))
            # The first two reports enclose the loading of the encoder.
            if not is_long and (len(reports) > 2 or done >= total):
                (since, before), now = reports[min(1, len(reports) - 1)], reports[-1][0]
                expected = now - self.started + (total - done) * (now - since) / max(done - before, 1)
                if is_long := expected > TEXT_SHARE * self.seconds:
                    logger.warning(
                        "Encoding the items' text takes up to %.0f s, so the budget starts after it. The vectors are "
                        "cached for the next time.",
                        expected,
                    )
            progress(task, done, total)

        yield watch
        if is_long:
            self.started = time.monotonic()


@contextmanager
def budget(minutes: float | None, events: int, items: int) -> Iterator[Clock | None]:
    """Yield the clock of a training, if it has a budget. It stops while Numba compiles, as after an installation."""
    if not minutes:
        yield None
        return
    (clock := Clock(60 * minutes)).check(events, items)
    with event.install_listener("numba:compile", _Compilations(clock)):
        yield clock


class _Compilations(event.Listener):
    def __init__(self, clock: Clock) -> None:
        self.clock, self.starts, self.has_warned = clock, list[float](), False

    def on_start(self, event: Any) -> None:
        if not self.has_warned:
            logger.warning("Code is being compiled for this machine. That is done once, and is not in the budget.")
        self.has_warned = True
        self.starts.append(time.monotonic())

    def on_end(self, event: Any) -> None:
        started = self.starts.pop()
        if not self.starts:
            self.clock.started += time.monotonic() - started
