// Copies from global to shared memory that run beside the arithmetic, where the GPU can do that.

#include "common.cuh"

// An entry that no thread of this kernel writes.
template <class R> R read_only(const R& x) { return __ldg(&x); }
template <class R> complex<R> read_only(const complex<R>& x) {
    return {__ldg(&x.re), __ldg(&x.im)};
}

// Start copying an entry. If its target is in SHARED memory, it goes past the registers.
template <bool SHARED, class E> void start_copy(E& to, const E& from) {
#if __CUDA_ARCH__ >= 800
    if constexpr (SHARED) {
        const unsigned address = __cvta_generic_to_shared(&to);
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(&from),
                     "n"(sizeof(E)));
        return;
    }
#endif
    to = read_only(from);
}

void finish_own_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

void finish_warps_copies() {
    finish_own_copies();
    __syncwarp();
}

void finish_copies() {
    finish_own_copies();
    __syncthreads();
}
