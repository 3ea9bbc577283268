// Step 9: a warp estimates one survivor from its exact row. The terms are those of `distances.py`, but
// their sum is in another order, so it only bounds the distance that the host will compute.

__device__ inline double of_column(const Arguments& a, int property, int column) {
    return a.columns[property * a.width + column];
}

__device__ inline double gap(const Arguments& a, double x, double y, int column) {
    if (!a.is_table) return fabs(x - y);
    double weight = of_column(a, WEIGHT, column);
    if (isnan(x) || isnan(y)) return isnan(x) && isnan(y) ? 0 : weight;
    if (column >= a.width - a.categories) return x == y ? 0 : weight;
    return fabs(x - y) / of_column(a, RANGE, column) * weight;
}

// Of a unit vector. In a table, `missing` is its other axis for this column.
__device__ inline double unit_coordinate(
    const Arguments& a, double value, double norm, int column, double& missing
) {
    missing = 0;
    if (!a.is_table) return value / norm;
    double weight = of_column(a, WEIGHT, column);
    if (isnan(value)) return missing = weight / norm, 0;
    return (value - of_column(a, LOW, column)) / of_column(a, RANGE, column) * weight / norm;
}

__device__ inline double cosine_estimate(
    const Arguments& a, const Case* x, double x_norm, const Probe* y, double y_norm
) {
    if (x_norm == 0 || y_norm == 0) return 1;
    double total = 0;
    for (int i = lane(); i < a.width; i += WARP) {
        double x_missing, y_missing;
        double difference = unit_coordinate(a, widened(x[i]), x_norm, i, x_missing) -
                            unit_coordinate(a, widened(y[i]), y_norm, i, y_missing);
        total += difference * difference + (x_missing - y_missing) * (x_missing - y_missing);
    }
    return sum_of_lanes(total) / 2;
}

// The commonest case, with a whole row's loads under way at once.
__device__ inline double euclidean_estimate(const Arguments& a, const Case* x, const Probe* y) {
    double total = 0;
#pragma unroll 8
    for (int i = lane(); i < (int)a.width; i += WARP) {
        double difference = widened(__ldg(x + i)) - widened(__ldg(y + i));
        total += difference * difference;
    }
    return sqrt(sum_of_lanes(total));
}

__device__ inline double estimate(const Arguments& a, int side, Long probe_number, int position) {
    const Case* x = a.cases + position * a.width;
    const Probe* y = features_of(a, side, probe_number);
    if (a.power == EUCLIDEAN && !a.is_table) return euclidean_estimate(a, x, y);
    if (a.power == COSINE) {
        return cosine_estimate(a, x, a.case_norms[position], y, norm_of(a, side, probe_number));
    }
    double total = 0, peak = 0;
    for (int i = lane(); i < a.width; i += WARP) {
        double each = gap(a, widened(x[i]), widened(y[i]), i);
        total += a.power == EUCLIDEAN ? each * each : each;
        peak = fmax(peak, each);
    }
    if (a.power == EUCLIDEAN) return sqrt(sum_of_lanes(total));
    if (a.power == MANHATTAN) return sum_of_lanes(total);
    peak = most_of_lanes(peak);
    if (isinf(a.power) || peak == 0) return peak;
    total = 0;
    for (int i = lane(); i < a.width; i += WARP) {
        total += pow(gap(a, widened(x[i]), widened(y[i]), i) / peak, a.power);
    }
    return peak * pow(sum_of_lanes(total), 1 / a.power);
}

// For Attr-Sim. No sum is rounded here, so it is the host's own count.
__device__ inline int uncounted_features(const Arguments& a, Long probe_number, int position) {
    const Case* x = a.cases + position * a.width;
    const Probe *nun = features_of(a, ANCHOR, probe_number), *query = features_of(a, QUERY, probe_number);
    int count = 0;
    for (int i = lane(); i < a.width; i += WARP) {
        double q = widened(query[i]);
        count += gap(a, widened(x[i]), q, i) < gap(a, widened(nun[i]), q, i);
    }
    return a.width - sum_of_lanes(count);
}

// Keeps the case as a candidate if it may be among the probe's best, and tightens the limit if it must.
__device__ inline void appraise(const Arguments& a, int probe, int position) {
    Long number = a.first_probe + probe;
    Key limit = latest(a.limits + number);
    int uncounted = a.counting ? uncounted_features(a, number, position) : 0;
    if (a.counting && key_of(uncounted, 0) > from_lane(limit, 0)) return;

    Key lowest = 0, highest = 0;
    bool surely_within = true;
#pragma unroll 1
    for (int side = ANCHOR; side < a.sides; side++) {
        double distance = estimate(a, side, number, position);
        if (side == ANCHOR) {
            lowest = key_of(uncounted, at_least(distance));
            highest = key_of(uncounted, at_most(distance)) + 1;  // A key is rounded down.
            if (lowest > from_lane(limit, 0)) return;
        } else {
            if (at_least(distance) >= a.radii[number]) return;
            surely_within = at_most(distance) < a.radii[number];
        }
    }
    Long first_row = a.first_rows[a.shards[position]], row = first_row + a.offsets[position];
    if (first_row < 0 || row == a.excluded[number]) return;
    if (lane() == 0) {
        Key place = atomicAdd(a.tally + FOUND, 1);
        Candidate candidate = {lowest, row, a.case_norms[position], (int)number, position};
        if (place < a.capacity) a.found[place] = candidate;
    }
    if (surely_within) tighten(a, number, highest);
}
