// Steps 4 and 5. A warp takes a task: one cell, and a GROUP of its visitors. It codes them against the
// cell's centre, screens the cell tile by tile on the tensor cores, and appraises what survives.
//
// Lane (g, t) = divmod(lane, 4) codes a quarter of visitors g, 8 + g, 16 + g and 24 + g, which is just
// what `multiply_add` needs of it. It also looks after visitor 8t + g.

constexpr int BLOCKS = GROUP / 8;  // of visitors
constexpr int STRIPS = TILE_ROWS / 16;  // of cases
constexpr int TURN_WORDS = 8;  // of four coordinates, in one `multiply_add`

struct Visitor {
    int probe = -1, side = ANCHOR;  // -1 if the group is not full
    int offset = 0;  // Cases are stored plus 128, and this takes that out of a product.
    float step = 0.0f;
    double square = 0, error = 0;
};

__device__ inline int lane_of(int visitor) { return visitor % 8 * 4 + visitor / 8; }

// Four coordinates of a sketch, less the centre's. Past its end they are 0.
struct Word {
    float values[4] = {};

    __device__ Word(const float4* point, const float4* centre, int word, int words) {
        if (word >= words) return;
        float4 p = __ldg(point + word), c = __ldg(centre + word);
        values[0] = p.x - c.x, values[1] = p.y - c.y, values[2] = p.z - c.z, values[3] = p.w - c.w;
    }

    __device__ unsigned code(float step, float inverse, int& sum, float& square, float& missed) const {
        unsigned packed = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            // Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the lowest bits.
            float shifted = fmaf(values[i], inverse, 12582912.0f);
            float miss = fmaf(12582912.0f - shifted, step, values[i]);
            packed = __byte_perm(packed, __float_as_uint(shifted), 0x4321);
            square = fmaf(values[i], values[i], square), missed = fmaf(miss, miss, missed);
        }
        sum = __dp4a((int)packed, 0x01010101, sum);
        return packed;
    }
};

// Leaves the codes in `coded`, which is this lane's own, and returns the visitor that it looks after.
__device__ inline Visitor code_visitors(const Arguments& a, int2 task, int count, uint2* coded) {
    int g = lane() / 4, t = lane() % 4, words = a.sketch_width / 4;
    const float4* centre = (const float4*)(a.centres + task.x * a.sketch_width);
    Visitor own;
#pragma unroll 1
    for (int block = 0; block < BLOCKS && 8 * block < count; block++) {
        int probe = a.visitors[task.x * a.probe_count + task.y + min(8 * block + g, count - 1)];
        // The smaller ball screens better.
        int side = a.sides > 1 && reach_of(a, QUERY, probe) < reach_of(a, ANCHOR, probe);
        side = from_lane(side, 4 * g);
        auto point = (const float4*)(a.points + (side * a.probe_count + probe) * a.sketch_width);

        float peak = 0.0f;
#pragma unroll 1
        for (int word = t; word < words; word += TURN_WORDS) {
            Word early(point, centre, word, words), late(point, centre, word + 4, words);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                peak = fmaxf(peak, fmaxf(fabsf(early.values[i]), fabsf(late.values[i])));
            }
        }
        float step = (most_of_lanes<4>(peak) + (float)FLOAT32_UNDERFLOW) / 127.0f;
        float inverse = 1.0f / step;

        int sum = 0;
        double square = 0, missed = 0;  // Long sums need float64.
#pragma unroll 1
        for (int word = t; word < words; word += TURN_WORDS) {
            Word early(point, centre, word, words), late(point, centre, word + 4, words);
            float some_square = 0.0f, some_missed = 0.0f;
            uint2 both;
            both.x = early.code(step, inverse, sum, some_square, some_missed);
            both.y = late.code(step, inverse, sum, some_square, some_missed);
            coded[(word / TURN_WORDS * BLOCKS + block) * WARP] = both;
            square += widened(some_square), missed += widened(some_missed);
        }
        sum = sum_of_lanes<4>(sum), square = sum_of_lanes<4>(square), missed = sum_of_lanes<4>(missed);
        if (block == t && 8 * block + g < count) own = {probe, side, -128 * sum, step, square, missed};
    }
    own.error = sqrt(own.error) * (1 + FLOAT32_MARGIN) + sqrt(own.square) / (1 << 20) + FLOAT32_UNDERFLOW;
    return own;
}

// The highest score of any case of the cell that is within the visitor's present limit.
__device__ inline float score_limit(const Arguments& a, const Visitor& own, int cell) {
    if (own.probe < 0) return (float)-infinity();
    double radius = reach_of(a, own.side, own.probe) + widened(a.max_errors[cell]);
    double allowed = radius * radius + 2 * own.error * widened(a.max_lengths[cell]);
    return (float)(allowed * (1 + FLOAT32_MARGIN) - own.square * (1 - FLOAT32_MARGIN));
}

// A bit for each of this lane's 64 pairs that survives; see `case_of` and `probe_of`.
__device__ inline Key screen_tile(
    const Arguments& a, int cell, int tile, int2 cases, const Visitor& own, const uint2* coded
) {
    int g = lane() / 4, t = lane() % 4, words = a.sketch_width / 4;
    int sums[STRIPS][BLOCKS][4];
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; i++) {
        int offset = from_lane(own.offset, lane_of(i / 2 * 8 + 2 * t + i % 2));
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            sums[strip][i / 2][i % 2] = sums[strip][i / 2][2 + i % 2] = offset;
        }
    }

    // Two neighbouring cases stand for g and g + 8, so that one load brings both.
    auto codes = (const uint2*)(a.tiles + ((Long)tile * words + t) * TILE_ROWS) + g;
#pragma unroll 1
    for (int word = 0; word < words; word += TURN_WORDS) {
        // A sketch may end half way through a turn. The probes' codes are then 0, so any cases' will do.
        const uint2* late_codes = word + 4 < words ? codes + 4 * TILE_ROWS / 2 : codes;
        uint2 probes[BLOCKS];
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) probes[block] = coded[block * WARP];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            uint2 early = __ldg(codes + 8 * strip), late = __ldg(late_codes + 8 * strip);
#pragma unroll
            for (int block = 0; block < BLOCKS; block++) {
                multiply_add(sums[strip][block], early, late, probes[block]);
            }
        }
        codes += TURN_WORDS * TILE_ROWS / 2, coded += BLOCKS * WARP;
    }

    float steps[2 * STRIPS], squares[2 * STRIPS];
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        int position = tile * TILE_ROWS + 16 * strip + 2 * g;
        float2 step = __ldg((const float2*)(a.steps + position));
        float2 square = __ldg((const float2*)(a.squares + position));
        steps[2 * strip] = step.x, steps[2 * strip + 1] = step.y;
        // The first and last tile may hold cases of other cells.
        float never = (float)infinity();
        squares[2 * strip] = cases.x <= position && position < cases.y ? square.x : never;
        squares[2 * strip + 1] = cases.x <= position + 1 && position + 1 < cases.y ? square.y : never;
    }
    float own_limit = score_limit(a, own, cell);
    Key survivors = 0;
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; i++) {
        int source = lane_of(i / 2 * 8 + 2 * t + i % 2);
        float factor = from_lane(-2.0f * own.step, source), limit = from_lane(own_limit, source);
#pragma unroll
        for (int j = 0; j < 2 * STRIPS; j++) {
            float product = (float)sums[j / 2][i / 2][j % 2 * 2 + i % 2] * steps[j];
            if (fmaf(factor, product, squares[j]) <= limit) survivors |= (Key)1 << (8 * i + j);
        }
    }
    return survivors;
}

// Of the pair that a bit of a lane's survivors stands for.
__device__ inline int case_of(int tile, int holder, int bit) {
    return tile * TILE_ROWS + bit % 8 / 2 * 16 + holder / 4 * 2 + bit % 2;
}

__device__ inline int probe_of(int own_probe, int holder, int bit) {
    return from_lane(own_probe, lane_of(bit / 16 * 8 + holder % 4 * 2 + bit / 8 % 2));
}

// Each lane sifts its own, since under strict constraints nearly all of them go.
__device__ inline Key permitted(const Arguments& a, int tile, Key survivors, int own_probe) {
#pragma unroll 1
    for (int first = 0; first < 64; first += 8) {
        int probe = probe_of(own_probe, lane(), first);
        for (unsigned some = survivors >> first & 255; some; some &= some - 1) {
            int bit = first + __ffs(some) - 1;
            if (!may_take(a, probe, case_of(tile, lane(), bit))) survivors ^= (Key)1 << bit;
        }
    }
    return survivors;
}

// One at a time, by the whole warp. Returns how many there were.
__device__ inline int appraise_survivors(const Arguments& a, int tile, Key survivors, int own_probe) {
    int count = 0;
    if (varies_in_cells(a) && __ballot_sync(ALL_LANES, survivors != 0)) {
        survivors = permitted(a, tile, survivors, own_probe);
    }
    while (unsigned lanes = __ballot_sync(ALL_LANES, survivors != 0)) {
        int holder = __ffs(lanes) - 1, bit = from_lane(__ffsll(survivors) - 1, holder);
        if (lane() == holder) survivors &= survivors - 1;
        appraise(a, probe_of(own_probe, holder, bit), case_of(tile, holder, bit));
        count++;
    }
    return count;
}

// Any number of warps, which take tasks until none is left.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, SCREEN_BLOCKS) screen(const Arguments a) {
    int turns = (a.sketch_width / 4 + TURN_WORDS - 1) / TURN_WORDS;
    uint2* coded = a.coded + warp_number() * turns * BLOCKS * WARP + lane();
    while (true) {
        int number = from_lane(lane() == 0 ? atomicAdd(a.task_counts + TAKEN, 1) : 0, 0);
        if (number >= a.task_counts[LISTED]) return;
        int2 task = a.tasks[number];
        int cell = task.x, count = min(GROUP, a.visitor_counts[cell] - task.y), estimated = 0;
        int2 cases = make_int2(a.starts[cell], a.starts[cell + 1]);
        Visitor own = code_visitors(a, task, count, coded);
#pragma unroll 1
        for (int tile = cases.x / TILE_ROWS; tile * TILE_ROWS < cases.y; tile++) {
            Key survivors = screen_tile(a, cell, tile, cases, own, coded);
            estimated += appraise_survivors(a, tile, survivors, own.probe);
        }
        if (lane() == 0) {
            atomicAdd(a.tally + SCREENED, count * (cases.y - cases.x));
            atomicAdd(a.tally + ESTIMATED, estimated);
        }
    }
}
