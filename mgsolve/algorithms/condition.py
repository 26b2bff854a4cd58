"""The 1-norm condition estimator of Hager and Higham, which LAPACK's gecon and pocon use too."""

from mgsolve.algorithms.factored import Solver, SolvingFactors
from mgsolve.flow.record import Value
from mgsolve.kernels.estimate import longest, peak, probes, reciprocal_condition, signs, unit_vector
from mgsolve.kernels.tiles import constant

# A graph cannot stop early, so it always takes LAPACK's largest number of steps. Each gives a lower
# bound on ‖A⁻¹‖, and the best one counts.
_STEPS = 4
SOLVES = 2 * _STEPS + 1


def rcond(F: SolvingFactors, solve: Solver, solve_adjoint: Solver) -> Value:
    """An estimate of 1 / (‖A‖₁ ‖A⁻¹‖₁), from solves with A and with Aᴴ."""
    blocks, n, dtype = F.grid.row_spans, F.grid.rows[-1], F.grid.dtype
    if n == 0:
        return constant(F.info, 1, (), float)
    y = solve(F, [probes(F.anorm, rows, n, dtype) for rows in blocks])
    lengths = [longest(*y)]
    for _ in range(_STEPS):
        j = peak(*solve_adjoint(F, [signs(block, F.anorm) for block in y]))  # argmax |A⁻ᴴ sign(y)|
        y = solve(F, [unit_vector(j, F.anorm, rows, dtype) for rows in blocks])  # A⁻¹ ej
        lengths.append(longest(*y))
    return reciprocal_condition(F.anorm, F.info, *lengths)
