"""Iterate on a solution, preconditioned by a factor in low precision, until it gets no better."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mgsolve.algorithms.refinement import krylov
from mgsolve.flow.record import Value
from mgsolve.flow.steering import now

_EPS = float(np.finfo(float).eps)
# Past these numbers of steps a double-precision factor would have been cheaper by half.
_MOST_STEPS = {True: 20, False: 25}
# A matrix that may be singular, or not definite, gets its info code from double precision.
_WORST_CONDITION = 1e-4 / _EPS


class System(NamedTuple):
    n: int
    definite: bool
    scales: Value
    multiply: Callable[[Value], list[Value]]
    precondition: Callable[[Value], Value]


def refine(system: System, b: Value) -> tuple[int, Value, Value]:
    """The steps taken, x and its residual. Those two are None if it has stalled.

    Rounding x alone leaves a backward error of about eps / √n, and that is the aim. The iteration
    starts again from the true residual for as long as that halves the error. Once it has corrected
    an x that was already sound, only that rounding is left, and it stops.
    """
    scales, most = system.scales, _MOST_STEPS[system.definite]
    enough, tolerable = _EPS * min(12 / math.sqrt(system.n), 0.5), _EPS * math.sqrt(system.n)
    (state, r), steps, best = krylov.begin(b, scales), 0, math.inf
    while True:
        history: list[float] = []
        while not history or history[-1] > enough / 3:
            z = system.precondition(r)
            images = system.multiply(krylov.direction(z, scales))
            state, r, errors = krylov.advance(state, scales, z, *images, definite=system.definite)
            history.append(_worst(errors))
            steps += 1
            if _hopeless(history, enough / 3, most - steps):
                return steps, None, None
        images = system.multiply(krylov.iterate(state, scales))
        state, r, errors = krylov.restart(state, scales, *images)
        error = _worst(errors)
        if not enough < error < best / 2 or best <= tolerable or steps >= most:
            break
        best = error
    x, r, condition = krylov.conclude(state, scales, b)
    sound = error <= tolerable and _worst(condition) <= _WORST_CONDITION
    return (steps, x, r) if sound else (steps, None, None)


def _worst(values: Value) -> float:
    return float(now(values).max(initial=0))


def _hopeless(errors: list[float], goal: float, steps_left: int) -> bool:
    """Would twice the steps that are left fall short, at the rate so far?"""
    if errors[-1] <= goal:
        return False
    if steps_left <= 0 or not math.isfinite(errors[-1]):
        return True
    if len(errors) < 5:
        return False
    rate = math.log(errors[-1] / errors[-4]) / 3
    return math.log(errors[-1] / goal) + 2 * steps_left * rate > 0
