// What the lanes of a warp do together. No kernel shares anything between the warps of a block.

constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline double widened(double value) { return value; }
__device__ inline double infinity() { return __longlong_as_double(0x7ffLL << 52); }
__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline Long thread_number() { return (Long)blockIdx.x * BLOCK_THREADS + threadIdx.x; }
__device__ inline Long warp_number() { return thread_number() / WARP; }

template <typename T> __device__ inline T from_lane(T value, int source) {
    return __shfl_sync(ALL_LANES, value, source);
}

// Over each run of LANES lanes. All of them get the same result, to the last bit.
template <int LANES = WARP, typename T> __device__ inline T sum_of_lanes(T value) {
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2) value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}

template <int LANES = WARP, typename T> __device__ inline T most_of_lanes(T value) {
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2) {
        T other = __shfl_xor_sync(ALL_LANES, value, apart);
        value = other > value ? other : value;
    }
    return value;
}
