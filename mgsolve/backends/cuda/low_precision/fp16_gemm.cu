// Round a float32 or complex64 operand of a product to 16 bits, for the tensor cores.
// The macros are TERMS and LEFT, which fp16_gemm.py explains.
#include "common.cuh"

typedef unsigned short Half;

Half to_float16(float x) {
    Half y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
}

float widened(Half x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
    return y;
}

// The small products come first, because the tensor cores truncate as they add.
void put(Half* out, i64 term, float x) {
    if constexpr (TERMS == 1) {
        *out = to_float16(x);
    } else {
        const Half high = to_float16(x), low = to_float16(x - widened(high));
        out[0] = LEFT ? low : high;
        out[term] = LEFT ? high : low;
        out[2 * term] = high;
    }
}

// Entry (i, j) goes to out[i * down + j * across]. Its other parts lie `block` further along the
// summed axis, and for a complex left operand also `pair` further along the other one.
extern "C" __global__ void pack(Half* out, View a, i64 m, i64 n, i64 down, i64 across, i64 block,
                                i64 pair, i64 conjugated, i64 run) {
    const i64 runs = (m + run - 1) / run, term = IS_COMPLEX ? 2 * block : block;
    FOR_EACH_BLOCK(piece, n * runs) {
        const i64 j = piece / runs, first = piece % runs * run;
#pragma unroll 8
        for (i64 i = first + threadIdx.x; i < min(first + run, m); i += blockDim.x) {
            const T x = a(0, i, j);
            const float re = real_of(x), im = conjugated ? -imag_of(x) : imag_of(x);
            Half* own = out + i * down + j * across;
            put(own, term, re);
            if constexpr (IS_COMPLEX) put(own + block, term, LEFT ? -im : im);
            if constexpr (IS_COMPLEX && LEFT) put(own + pair, term, im);
            if constexpr (IS_COMPLEX && LEFT) put(own + pair + block, term, re);
        }
    }
}
