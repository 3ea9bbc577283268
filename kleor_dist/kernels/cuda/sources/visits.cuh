// Step 3: which probes visit which cells. Each cell gets a list of its visitors, and each GROUP of
// those is a task for the screen. None of the counts has to go to the host.

// One probe, against a run of CELL_RUN cells. A warp's probes are consecutive, and its cells the same.
struct BoxTester {
    int probe, first_cell, stop_cell;
    bool has_probe;
    float leading[2][BOX_WIDTH], limits[2];

    __device__ BoxTester(const Arguments& a) {
        int warps = (a.probe_count + WARP - 1) / WARP;
        probe = warp_number() % warps * WARP + lane();
        first_cell = warp_number() / warps * CELL_RUN;
        stop_cell = min(first_cell + CELL_RUN, (int)a.cell_count);
        has_probe = probe < a.probe_count;
        if (!has_probe) return;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            if (side == a.sides) break;
            double reach = reach_of(a, side, probe);
            limits[side] = (float)(reach * reach);
            copy_box(leading[side], a.points + (side * a.probe_count + probe) * a.sketch_width);
        }
    }

    static __device__ void copy_box(float (&values)[BOX_WIDTH], const float* source) {
#pragma unroll
        for (int i = 0; i < BOX_WIDTH; i += 4) {
            float4 four = __ldg((const float4*)(source + i));
            values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
        }
    }

    // The squared distance from the anchor to the cell's box; negative if the cell is ruled out.
    __device__ float floor_of(const Arguments& a, int cell) const {
        if (!has_probe || !may_visit(a, probe, cell)) return -1.0f;
        float lows[BOX_WIDTH], highs[BOX_WIDTH], floor = 0.0f;
        copy_box(lows, a.lows + cell * BOX_WIDTH);
        copy_box(highs, a.highs + cell * BOX_WIDTH);
#pragma unroll
        for (int side = QUERY; side >= ANCHOR; side--) {
            if (side == a.sides) continue;
            floor = 0.0f;
#pragma unroll
            for (int i = 0; i < BOX_WIDTH; i++) {
                float gap = fmaxf(fmaxf(lows[i] - leading[side][i], leading[side][i] - highs[i]), 0.0f);
                floor += gap * gap;
            }
            if (floor > limits[side]) return -1.0f;
        }
        return floor;
    }
};

// Each probe's `nearest` ends as a score above a cell's number, or with all bits set if there is none.
extern "C" __global__ void find_nearest_cells(const Arguments a) {
    BoxTester tester(a);
    Key best = ~(Key)0;
    for (int cell = tester.first_cell; cell < tester.stop_cell; cell++) {
        float remoteness = tester.floor_of(a, cell);
        if (remoteness < 0.0f) continue;
        // Many boxes may hold an anchor, and of those the one centred nearest is the best guess.
#pragma unroll
        for (int i = 0; i < GUESSING_WIDTH; i++) {
            float gap = tester.leading[ANCHOR][i] - __ldg(a.centres + cell * a.sketch_width + i);
            remoteness += gap * gap;
        }
        best = min(best, (Key)__float_as_uint(remoteness) << 32 | cell);
    }
    if (best != ~(Key)0) atomicMin(a.nearest + tester.probe, best);
}

__device__ inline void add_visit(const Arguments& a, int cell, int place, int probe) {
    a.visitors[cell * a.probe_count + place] = probe;
    if (place % GROUP == 0) a.tasks[atomicAdd(a.task_counts + LISTED, 1)] = make_int2(cell, place);
}

// A thread for each probe.
extern "C" __global__ void list_nearest_visits(const Arguments a) {
    Long probe = thread_number();
    if (probe >= a.probe_count || a.nearest[probe] == ~(Key)0) return;
    int cell = (int)a.nearest[probe];
    add_visit(a, cell, atomicAdd(a.visitor_counts + cell, 1), probe);
}

extern "C" __global__ void list_other_visits(const Arguments a) {
    BoxTester tester(a);
    for (int cell = tester.first_cell; cell < tester.stop_cell; cell++) {
        bool visits = tester.floor_of(a, cell) >= 0.0f && cell != (int)a.nearest[tester.probe];
        unsigned lanes = __ballot_sync(ALL_LANES, visits);
        if (!lanes) continue;
        // One lane takes places for all, as 32 atomics on one counter would queue.
        int first = from_lane(lane() == 0 ? atomicAdd(a.visitor_counts + cell, __popc(lanes)) : 0, 0);
        if (visits) add_visit(a, cell, first + __popc(lanes & ((1u << lane()) - 1)), tester.probe);
    }
}
