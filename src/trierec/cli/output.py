"""Progress bars and tables for a terminal."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trierec.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

QUIET_SECONDS = 30
"""Where stderr is not a terminal, a running task prints a line this often."""


def tolerate_any_text() -> None:
    """Write a character that the console's encoding lacks as an escape, in place of crashing on it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Draw each task's progress, with the time left, on stderr."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as rich
    from rich.console import Console

    columns = (rich.TextColumn("{task.description}", markup=False), rich.BarColumn(), rich.TaskProgressColumn())
    with rich.Progress(
        *columns, rich.TimeRemainingColumn(elapsed_when_finished=True), console=Console(stderr=True)
    ) as bars:
        running: dict[str, rich.TaskID] = {}

        def show(task: str, done: int, total: int) -> None:
            if task not in running:
                running[task] = bars.add_task(task)
            bars.update(running[task], completed=done, total=total)
            if done >= total:
                del running[task]

        yield show


class _Lines:
    def __init__(self) -> None:
        self.running: dict[str, tuple[float, int]] = {}
        self.printed = time.monotonic()

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        started, first = self.running.setdefault(task, (now, done))
        if done >= total:
            del self.running[task]
            print(f"{task}: done in {now - started:.0f} s", file=sys.stderr, flush=True)
        elif now - self.printed >= QUIET_SECONDS and done > first:
            left = (now - started) * (total - done) / (done - first)
            print(f"{task}: {done / total:.0%}, {left:.0f} s left", file=sys.stderr, flush=True)
        else:
            return
        self.printed = now


def print_table(table: "pd.DataFrame") -> None:
    """Print aligned columns, blank where a value is missing. Users' text loses its control characters."""
    columns = []
    for name, column in table.items():
        texts = [f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in column.tolist()]
        texts = ["" if missing else text for text, missing in zip(texts, column.isna(), strict=True)]
        texts = ["".join(c if c.isprintable() else " " for c in text) for text in [str(name), *texts]]
        pad = str.rjust if column.dtype.kind in "iuf" else str.ljust
        width = max(map(len, texts))
        columns.append([pad(text, width) for text in texts])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_metrics(metrics: "pd.DataFrame") -> None:
    """Print the frame of `Recommender.evaluate`, under its protocol."""
    print(f"Test metrics ({metrics['protocol'].iloc[0]})")
    print_table(metrics.drop(columns=["users", "exclude_seen", "protocol"]))
    for name, group in metrics.attrs.get("groups", {}).items():
        which = f"{group['users']:,} targets {'with' if name == 'tied' else 'later than'} the timestamp before"
        print(f"On the {which} ({name}): recall@10 {group['recall@10']:.4f}, ndcg@10 {group['ndcg@10']:.4f}")
    for name, group in metrics.attrs.get("slices", {}).items():
        figures = f"recall@10 {group['recall@10']:.4f}, ndcg@10 {group['ndcg@10']:.4f}"
        print(f"{name.capitalize()} ({group['users']:,} users): {figures}")
    if mix := metrics.attrs.get("mix"):
        both = {"all": mix["metrics"]} | {name: mix["slices"].get(name) for name in ("new items", "repeats")}
        recalls = ", ".join(f"{each['recall@10']:.4f} on {name}" for name, each in both.items() if each)
        print(f"Without the limit on past purchases, as any other row is measured: recall@10 {recalls}")
    if verdict := metrics.attrs.get("verdict"):
        print(verdict)
    for name, own in metrics.attrs.get("targets", {}).items():
        print(f"Targets {name} ({own['requests']:,}): ndcg@10 {own['live']:.4f}, and {own['rival']:.4f} for that rival")
    if periods := metrics.attrs.get("periods"):
        print("NDCG@10 as time goes on")
        for name in ("live", "frozen"):
            print(f"{name:8}" + "  ".join(f"{period[name]:.4f}" for period in periods))
