// Cholesky and LU take an N×N matrix in panels of up to BLOCKING columns. A member holds every
// TEAM-th row of the panel in registers, counted from the diagonal.

#include "team.cuh"

constexpr int PANEL = smaller(BLOCKING, N);
constexpr int PADDED = parts(N, PANEL) * PANEL;  // The padding is computed on, and never stored.

template <int VALUE> struct Constant {
    static constexpr int value = VALUE;
};

// work(Constant<rows for each member>, first column), for each panel from START on.
template <int START = 0, class Work> void for_each_panel(Work work) {
    constexpr int ROWS = parts(N - START, TEAM), STOP = parts(N - (ROWS - 1) * TEAM, PANEL) * PANEL;
#pragma unroll 1
    for (int start = START; start < STOP; start += PANEL) work(Constant<ROWS>(), start);
    if constexpr (STOP < N) for_each_panel<STOP>(work);
}
