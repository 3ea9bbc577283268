// The instructions that we need by name. The tests put their own in place of this file.

// A plain cast would flush a subnormal to zero, as CuPy compiles with -ftz=true.
__device__ inline double widened(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

// Adds the products of 16 cases (uint8) and 8 probes (int8) over 32 coordinates. A whole warp calls it.
// Lane (g, t) = divmod(lane, 4) brings words t and t + 4 of probe g, and of cases g and g + 8: x and y
// of `early` and `late`. It gets the sums of those two cases with probes 2t and 2t + 1.
__device__ inline void multiply_add(int (&sums)[4], uint2 early, uint2 late, uint2 probe) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(early.x), "r"(early.y), "r"(late.x), "r"(late.y), "r"(probe.x), "r"(probe.y));
}
