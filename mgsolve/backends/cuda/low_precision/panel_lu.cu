// LU of WIDTH columns of a tall matrix in single precision, on the whole GPU. Each thread keeps one
// row in registers, and no row moves. All blocks must be resident, because they wait for each
// other.
#include "common.cuh"

typedef unsigned long long Word;
constexpr int FLOATS = WIDTH * sizeof(T) / 4, WARPS = THREADS / 32;

struct Arguments {
    View a, u;    // The columns become L, with zeros in the rows that were pivots before.
    int* ranks;   // For each row the step at which it was the pivot, or more than any step.
    int* pivots;  // For each step its row.
    Word* board;  // Zeros at first: two rounds of a bid and a row from each block.
    i64 m, first;
};

// A word carries its step beside its value, so that one load both waits for it and reads it.
void post(Word* place, unsigned step, unsigned value) {
    *(volatile Word*)place = Word(step + 1) << 32 | value;
}

unsigned await(const Word* place, unsigned step) {
    Word word;
    do word = *(const volatile Word*)place;
    while (word >> 32 != step + 1);
    return word;
}

// The block's highest bid in the upper half, and a thread that made it in the lower.
Word auction(unsigned bid, Word* best) {
    const unsigned highest = __reduce_max_sync(WARP, bid);
    const unsigned lane = __ffs(__ballot_sync(WARP, bid == highest)) - 1;
    if (threadIdx.x % 32 == lane) best[threadIdx.x / 32] = Word(bid) << 32 | threadIdx.x;
    __syncthreads();
    Word winner = best[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) winner = max(winner, best[warp]);
    return winner;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) eliminate(const Arguments x) {
    __shared__ __align__(16) T offered[WIDTH], pivot[WIDTH];
    __shared__ Word best[2][WARPS];
    const int self = threadIdx.x, row = blockIdx.x * THREADS + self;
    bool open = row < x.m && x.ranks[row] >= x.first;
    T own[WIDTH];  // It moves one place to the left at each step.
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) own[j] = open ? x.a(0, row, x.first + j) : T(0);
#pragma unroll 1
    for (unsigned step = x.first; step < x.first + WIDTH; ++step) {
        Word* bids = x.board + step % 2 * gridDim.x * (FLOATS + 1);
        Word* rows = bids + gridDim.x;
        const Word local = auction(open ? __float_as_uint(pivot_size(own[0])) | 1 : 0, best[0]);
        if (self == THREADS - 1) post(bids + blockIdx.x, step, local >> 32);
        if (self == unsigned(local)) {
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) offered[j] = own[j];
        }
        __syncthreads();
        if (self < FLOATS)
            post(rows + blockIdx.x * FLOATS + self, step, ((unsigned*)offered)[self]);
        const unsigned block = auction(self < gridDim.x ? await(bids + self, step) : 0, best[1]);
        if (self < FLOATS) ((unsigned*)pivot)[self] = await(rows + block * FLOATS + self, step);
        __syncthreads();

        const bool chosen = block == blockIdx.x && self == unsigned(local);
        const T factor = chosen ? T(1) : open ? own[0] / pivot[0] : T(0);
        if (row < x.m) x.a(0, row, step) = factor;
        if (chosen) x.ranks[row] = step, x.pivots[step] = row, open = false;
        if (blockIdx.x == 0 && step + self < x.first + WIDTH)
            x.u(0, step, step + self) = pivot[self];
#pragma unroll
        for (int j = 1; j < WIDTH; ++j) own[j - 1] = add_product(own[j], -factor, pivot[j]);
    }
}
