// The layouts in which `int8/hopper.cu` reads residues and writes their products.

#include "common.cuh"

constexpr int TILE_SIDE = 128, TILE_BYTES = TILE_SIDE * TILE_SIDE;

// Where entry (i, j) of an operand with k columns lies. Each tile is contiguous, and within it the
// runs of 16 bytes are swizzled as the tensor cores want them, so that it is loaded by one copy.
i64 tiled_place(i64 i, i64 j, i64 k) {
    const i64 tile = i / TILE_SIDE * TILE_SIDE * k + j / TILE_SIDE * TILE_BYTES;
    return tile + i % TILE_SIDE * TILE_SIDE + (j % TILE_SIDE ^ i % 8 * 16);
}

// The row whose product is this byte of a column. Each 64 are in the order of the threads'
// registers.
unsigned shuffled_row(unsigned byte) {
    return byte / 64 * 64 + byte % 16 / 2 * 8 + byte % 64 / 16 * 2 + byte % 2;
}
