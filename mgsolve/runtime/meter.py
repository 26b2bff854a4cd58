"""A job's progress as a line in a terminal, or as a bar in a notebook."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask.utils import format_time

from mgsolve import display

_BAR = 24  # characters


@dataclass(frozen=True)
class Reading:
    done: float = 0
    total: float | None = None
    """None where nobody knows it, as for an iteration."""
    unit: str = "FLOP"
    seconds: float = 0
    outcome: str = ""
    """Once it is over, "done" or "failed"."""

    @property
    def share(self) -> float:
        if self.outcome == "done":
            return 1
        return min(self.done / self.total, 0.99) if self.total else 0

    @property
    def words(self) -> str:
        if self.total or self.outcome == "done":
            parts = [f"{self.share:.0%}"]
        else:
            parts = [f"{self._amount(self.done)} so far"] if self.done else []
        rate = self.done / self.seconds if self.seconds else 0
        if rate:
            parts.append(f"{self._amount(rate)}/s")
        if self.outcome:
            parts.append(f"{self.outcome} after {format_time(self.seconds)}")
        elif self.total and rate:
            parts.append(f"{format_time((self.total - self.done) / rate)} left")
        else:
            parts.append(f"running for {format_time(self.seconds)}")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"[{'#' * round(_BAR * self.share):<{_BAR}}] {self.words}"

    def _repr_html_(self) -> str:
        colour = display.ALARM if self.outcome == "failed" else display.COLOURS[2]
        return display.card(self.words, display.bar(self.share, colour))

    def _amount(self, value: float) -> str:
        if self.unit != "FLOP":
            return f"{value:,.1f} {self.unit}"
        power = min((len(f"{value:.0f}") - 1) // 3, 5)
        return f"{value / 1000**power:.1f} {' kMGTP'[power].strip()}FLOP"


def screen() -> Callable[[Reading], object]:
    """A notebook's output is updated, a terminal's line rewritten, and a log gets the last one."""
    ipython: Any = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return ipython.display.display(Reading(), display_id=True).update
    return _write


def _write(reading: Reading) -> None:
    if sys.stderr.isatty():
        print(f"\r{reading}\x1b[K", end="\n" * bool(reading.outcome), file=sys.stderr, flush=True)
    elif reading.outcome:
        print(reading, file=sys.stderr)
