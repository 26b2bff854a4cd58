// What a team finds out about its matrix before it factors it. `entry(i, j)` gives the entries.

#include "team.cu"

constexpr int UNROLL_LINE = M <= 16 ? M : 8;

// The largest stored exponent in one column.
template <class Entry> int column_exponent(Entry entry, int j) {
    int largest = 0;
#pragma unroll UNROLL_LINE
    for (int i = 0; i < M; ++i) largest = max(largest, stored_exponent(entry(i, j)));
    return largest;
}

// The same in the whole matrix, so NO_EXPONENT just if it holds NaN or inf.
template <class Entry> int largest_exponent(Entry entry) {
    int largest = 0;
    FOR_EACH_MEMBER(j, 0, N) largest = max(largest, column_exponent(entry, j));
    return across_team(largest, Larger());
}

template <class Entry> double one_norm(Entry entry) {
    double largest = 0;
#pragma unroll 1
    for (int j = member(); j < N; j += TEAM) {
        double sum = 0;
#pragma unroll 4
        for (int i = 0; i < M; ++i) sum += magnitude(entry(i, j));
        largest = max(largest, sum);
    }
    return across_team(largest, Larger());
}
