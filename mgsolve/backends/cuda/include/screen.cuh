// What a team finds out about its matrix before it factors it. `entry(i, j)` gives the entries.

#include "safe_range.cuh"
#include "team.cuh"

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

// Multiply by 2 ^ shift the entries (i, j) of the team's matrix with first ≤ j − i ≤ last.
template <class A> void shift_entries(A& a, int shift, int first = -M, int last = N) {
    sync_team();
#pragma unroll 1
    for (int at = member(); at < (shift ? M * N : 0); at += TEAM) {
        const int i = at % M, j = at / M;
        if (first <= j - i && j - i <= last) a(i, j) = a(i, j) * power_of_two(shift);
    }
    sync_team();
}

// If it is `wanted`, bring the team's matrix into the safe range, and store the shift that did so.
template <class A> void scale_into_range(A& a, bool wanted, short& shift) {
    Exponents found;
#pragma unroll 1
    for (int at = member(); at < (wanted ? M * N : 0); at += TEAM) found.include(a(at % M, at / M));
    found.join([](int x) { return across_team(x, Larger()); });
    if (member() == 0) shift = found.shift();
    shift_entries(a, found.shift());
}
