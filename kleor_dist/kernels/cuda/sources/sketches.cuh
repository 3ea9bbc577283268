// Step 2: the probes' sketches, as `sketches.py` makes them. cuBLAS multiplies between these two.

__device__ inline const Probe* features_of(const Arguments& a, int side, Long probe_number) {
    return (side == ANCHOR ? a.anchors : a.queries) + probe_number * a.width;
}

__device__ inline double norm_of(const Arguments& a, int side, Long probe_number) {
    return a.probe_norms[side * a.all_probes + probe_number];
}

// A warp for each side of each probe.
extern "C" __global__ void centre_probes(const Arguments a) {
    Long row = warp_number();
    if (row >= a.sides * a.probe_count) return;
    int side = row / a.probe_count;
    Long number = a.first_probe + row % a.probe_count;
    double norm = norm_of(a, side, number), inverse = norm == 0 ? 1 : 1 / norm;
    for (int axis = lane(); axis < a.point_width; axis += WARP) {
        double value = a.is_table
                           ? a.table_points[(side * a.all_probes + number) * a.point_width + axis]
                           : __dmul_rn(widened(features_of(a, side, number)[axis]), inverse);
        a.centred[row * a.point_width + axis] = (value - a.origin[axis]) * (a.factors ? a.factors[axis] : 1);
    }
}

__device__ inline double square_of(const double* values, int count) {
    double total = 0;
    for (int i = lane(); i < count; i += WARP) total += values[i] * values[i];
    return sum_of_lanes(total);
}

// Likewise.
extern "C" __global__ void finish_sketches(const Arguments a) {
    Long row = warp_number();
    if (row >= a.sides * a.probe_count) return;
    const double* coordinates = a.coordinates + row * a.axis_count;
    double square = square_of(a.centred + row * a.point_width, a.point_width);
    double rest = sqrt(fmax(square - square_of(coordinates, a.axis_count), 0.0));
    double length = sqrt(square) * a.scale;
    double slack = length * a.sketch_error + FLOAT32_UNDERFLOW + a.scaling_slack;
    double norm = norm_of(a, row / a.probe_count, a.first_probe + row % a.probe_count);
    bool tiny = a.is_table && norm > 0 && norm < FLOAT64_UNDERFLOW;
    bool placed = length <= FARTHEST_SKETCH && slack < UNPLACED && !tiny;  // Never, for NaN.
    for (int axis = lane(); axis < a.sketch_width; axis += WARP) {
        bool is_rest = axis == a.axis_count && axis < a.point_width;
        double value = axis < a.axis_count ? coordinates[axis] : is_rest ? rest : 0;
        a.points[row * a.sketch_width + axis] = (float)(placed ? value * a.scale : 0);
    }
    if (lane() == 0) a.slacks[row] = placed ? slack : UNPLACED;
    if (lane() == 0 && row < a.probe_count) a.nearest[row] = ~(Key)0;
}
