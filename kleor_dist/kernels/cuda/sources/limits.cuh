// Each probe's limit, which every warp may tighten. The steps are those of docs/exactness.md.

// Step 9. A key orders cases as the host does: by Attr-Sim's count, and then by distance.
// It is the features that do not count, above the distance's leading bits.
__device__ inline Key key_of(int uncounted, double distance) {
    return (Key)uncounted << KEY_DISTANCE_BITS |
           (Key)__double_as_longlong(distance) >> (63 - KEY_DISTANCE_BITS);
}

// Bounds on what the host will compute, from a sum of the same terms in another order.
__device__ inline double at_least(double estimate) {
    return fmax(estimate * (1 - FLOAT64_MARGIN) - FLOAT64_UNDERFLOW, 0.0);
}

__device__ inline double at_most(double estimate) {
    return estimate * (1 + FLOAT64_MARGIN) + FLOAT64_UNDERFLOW;
}

// Past the cache. An older value is only looser.
__device__ inline Key latest(const Key* key) { return *(const volatile Key*)key; }

// Steps 1 and 2. Here and below, `probe` counts from the start of the sweep's span.
__device__ inline double reach_of(const Arguments& a, int side, int probe) {
    double limit = infinity();  // A case with a higher count wins at any distance.
    if (side == QUERY) {
        limit = a.radii[a.first_probe + probe];
    } else if (!a.counting) {
        Key key = latest(a.limits + a.first_probe + probe);
        limit = __longlong_as_double(key << (63 - KEY_DISTANCE_BITS));
    }
    double radius = a.power == COSINE ? sqrt(2 * limit) * (1 + FLOAT64_MARGIN) + UNIT_VECTOR_ERROR
                                      : at_most(limit);
    double slack = a.slacks[side * a.probe_count + probe];
    return fmin(radius * a.radius_scale + slack, 8 * FARTHEST_SKETCH) * (1 + FLOAT32_MARGIN);
}

// Puts a case's bound in place of the worst of the probe's k, if it is better. Bounds only fall, so
// however warps interleave, the worst that one reads is a limit within which k cases lie.
__device__ inline void tighten(const Arguments& a, Long probe_number, Key bound) {
    Key* bounds = a.bounds + probe_number * a.k;
    while (true) {
        Key own_worst = 0;
        int place = -1;
        for (int i = lane(); i < a.k; i += WARP) {
            Key each = latest(bounds + i);
            if (each >= own_worst) own_worst = each, place = i;
        }
        Key worst = most_of_lanes(own_worst);
        if (bound >= worst) {
            if (lane() == 0) atomicMin(a.limits + probe_number, worst);
            return;
        }
        int holder = __ffs(__ballot_sync(ALL_LANES, place >= 0 && own_worst == worst)) - 1;
        int placed = lane() == holder && atomicCAS(bounds + place, worst, bound) == worst;
        if (from_lane(placed, holder)) bound = ~(Key)0;  // Once more, to find the new worst.
    }
}

// Each probe's limit and its k bounds, before any case is known.
extern "C" __global__ void clear_limits(const Arguments a) {
    Key none = key_of(a.counting ? a.width - 1 : 0, infinity());
    if (thread_number() < a.probe_count * a.k) a.bounds[thread_number()] = none;
    if (thread_number() < a.probe_count) a.limits[thread_number()] = none;
}
