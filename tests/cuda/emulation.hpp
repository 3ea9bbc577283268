// Enough of CUDA to run the kernels' own source on a processor. It is not a GPU.
//
// Each lane is a coroutine, and hands over to the next at every instruction that a warp shares. Lanes
// that reach different ones stop the program. float flushes subnormals, as under CuPy's -ftz=true.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <set>
#include <vector>

#define __device__
#define __global__
#define __launch_bounds__(...)

using std::min;
using std::max;
using Plain = float;

template <typename To, typename From> To bits_as(From value) {
    To result{};
    memcpy((void*)&result, &value, min(sizeof(To), sizeof(From)));
    return result;
}

struct Flushed {
    Plain stored;
    static Plain flush(Plain x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
    Flushed() = default;
    Flushed(Plain x) : stored(flush(x)) {}
    explicit Flushed(double x) : stored(flush(x)) {}
    explicit Flushed(int x) : stored(x) {}
    Plain value() const { return flush(stored); }
    explicit operator double() const { return value(); }
    void operator+=(Flushed other) { *this = value() + other.value(); }
};
#define OPERATOR(Result, sign) \
    inline Result operator sign(Flushed a, Flushed b) { return a.value() sign b.value(); }
OPERATOR(Flushed, +) OPERATOR(Flushed, -) OPERATOR(Flushed, *) OPERATOR(Flushed, /)
OPERATOR(bool, <) OPERATOR(bool, >) OPERATOR(bool, <=) OPERATOR(bool, >=)
inline Flushed fmaf(Flushed a, Flushed b, Flushed c) { return fmaf(a.value(), b.value(), c.value()); }
inline Flushed fmaxf(Flushed a, Flushed b) { return fmaxf(a.value(), b.value()); }
inline Flushed fabsf(Flushed a) { return fabsf(a.value()); }
#define float Flushed

struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
inline int2 make_int2(int x, int y) { return {x, y}; }

inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline long long __double_as_longlong(double x) { return bits_as<long long>(x); }
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline double __dmul_rn(double a, double b) { volatile double product = a * b; return product; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (choices >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline int __dp4a(int a, int b, int sum) {
    for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
    return sum;
}

// Real ones, as two threads run warps at once.
template <typename T, typename U> T atomicAdd(T* place, U value) {
    return __atomic_fetch_add(place, value, __ATOMIC_RELAXED);
}

template <typename T> T atomicCAS(T* place, T expected, T value) {
    __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

template <typename T> void atomicMin(T* place, T value) {
    for (T seen = *place; value < seen;) {
        T found = atomicCAS(place, seen, value);
        seen = found == seen ? value : found;
    }
}

// The warp that this thread is running.

struct Index { unsigned x; };
struct Load { int site; const void* address; unsigned bytes; };
struct Operands { unsigned long long words[3]; };

struct Warp {
    Index thread, block, grid;
    int lane;
    void (*kernel)(const void*);
    const void* arguments;
    void* resume[33][5];  // The last is the caller's.
    unsigned long long meetings[32];
    int sites[2][32];
    Operands operands[2][32];  // Lanes that go first may bring the next before the rest have read these.
    std::vector<Load> loads[32];
    bool is_tracing;
};
static thread_local Warp* warp;
#define threadIdx (warp->thread)
#define blockIdx (warp->block)
#define gridDim (warp->grid)

__attribute__((noipa)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) static void hand_over(int from, int to) {
    if (!__builtin_setjmp(warp->resume[from])) jump(warp->resume[to]);
}

// Returns once every lane has brought its operands. Site -1 is the end of the kernel.
static const Operands* meet(int site, Operands own) {
    Warp& w = *warp;
    int lane = w.lane, side = w.meetings[lane]++ % 2;
    w.sites[side][lane] = site, w.operands[side][lane] = own;
    if (site != w.sites[side][0]) {
        fprintf(stderr, "Lanes 0 and %d diverged, at %d and %d\n", lane, w.sites[side][0], site);
        abort();
    }
    w.lane = (lane + 1) % 32, w.thread.x += w.lane - lane;
    hand_over(lane, site == -1 && lane == 31 ? 32 : w.lane);
    return w.operands[side];
}

template <typename T> T shuffle(int site, T value, int source) {
    return bits_as<T>(meet(site, {bits_as<unsigned long long>(value)})[source % 32].words[0]);
}

inline unsigned ballot(int site, bool vote) {
    const Operands* votes = meet(site, {vote});
    unsigned lanes = 0;
    for (int lane = 0; lane < 32; lane++) lanes |= votes[lane].words[0] << lane;
    return lanes;
}

template <typename T> T load(int site, const T* address) {
    if (warp->is_tracing) warp->loads[warp->lane].push_back({site, address, sizeof(T)});
    return *address;
}

#define __shfl_sync(lanes, value, source) shuffle(__LINE__, value, source)
#define __shfl_xor_sync(lanes, value, apart) shuffle(__LINE__, value, warp->lane ^ apart)
#define __popc __builtin_popcount
#define __ballot_sync(lanes, vote) ballot(__LINE__, vote)
#define __ldg(address) load(__COUNTER__, address)

// In place of instructions.cuh. The layout is that of the PTX manual's figures for mma.m16n8k32.

inline double widened(float value) { return value.stored; }

inline void multiply_add(int (&sums)[4], uint2 early, uint2 late, uint2 probe) {
    using Bits = unsigned long long;
    int g = warp->lane / 4, t = warp->lane % 4;
    const Operands* all = meet(0, {bits_as<Bits>(early), bits_as<Bits>(late), bits_as<Bits>(probe)});
    for (int i = 0; i < 4; i++) {
        int row_half = i / 2, column = 2 * t + i % 2;
        for (int k = 0; k < 32; k++) {
            auto a = (const unsigned char*)&all[4 * g + k % 16 / 4].words[k / 16];
            auto b = (const signed char*)&all[4 * column + k % 16 / 4].words[2];
            sums[i] += a[4 * row_half + k % 4] * b[k / 16 * 4 + k % 4];
        }
    }
}

static void lane_main() {
    hand_over(warp->lane, 32);
    while (true) {
        warp->kernel(warp->arguments);
        meet(-1, {});
    }
}

__attribute__((noipa)) static void start_lane(int lane) {
    ucontext_t& context = *new ucontext_t;
    getcontext(&context);
    context.uc_stack = {malloc(1 << 16), 0, 1 << 16};
    makecontext(&context, lane_main, 0);
    warp->lane = lane;
    if (!__builtin_setjmp(warp->resume[32])) setcontext(&context);
}

// Adds to `traffic` the bytes that the warp's `__ldg` asked for, and those of the sectors that hold them.
static void count_traffic(long long* traffic) {
    std::set<int> sites;
    for (auto& own : warp->loads) for (Load each : own) sites.insert(each.site);
    for (int site : sites) {
        std::vector<std::set<size_t>> words, sectors;  // of each request
        for (auto& own : warp->loads) {
            size_t request = 0;
            for (Load each : own) {
                if (each.site != site) continue;
                if (request == words.size()) words.emplace_back(), sectors.emplace_back();
                for (unsigned i = 0; i < each.bytes; i += 4) words[request].insert((size_t)each.address + i);
                sectors[request++].insert((size_t)each.address / 32);
            }
        }
        for (auto& each : words) atomicAdd(traffic, 4 * each.size());
        for (auto& each : sectors) atomicAdd(traffic + 1, 32 * each.size());
    }
    for (auto& own : warp->loads) own.clear();
}

// Runs every `step`th warp of a launch, from `first`.
static void run_warps(
    void (*kernel)(const void*), const void* arguments, int blocks, int threads, int first, int step,
    long long* traffic
) {
    if (!warp) {
        warp = new Warp{};
        for (int lane = 0; lane < 32; lane++) start_lane(lane);
    }
    Warp& w = *warp;
    w.kernel = kernel, w.arguments = arguments, w.grid.x = blocks, w.is_tracing = traffic;
    for (long long thread = 32LL * first; thread < (long long)blocks * threads; thread += 32 * step) {
        w.block.x = thread / threads, w.thread.x = thread % threads, w.lane = 0;
        hand_over(32, 0);
        if (traffic) count_traffic(traffic);
    }
}

#define EXPORT(name)                                                                              \
    extern "C" void run_##name(const void* a, int blocks, int threads, int first, int step,       \
                               long long* traffic) {                                              \
        run_warps([](const void* a) { name(*(const Arguments*)a); }, a, blocks, threads, first,   \
                  step, traffic);                                                                 \
    }
