// Getting candidates ready for the host. Most that were found have since been ruled out.

__device__ inline void copy_feature(float& copy, const float& value) { copy = value; }
template <typename T> __device__ inline void copy_feature(double& copy, T value) { copy = widened(value); }

// Any number of threads. Copies from `found` to `kept` those that are still within their limit.
extern "C" __global__ void sift(const Arguments a) {
    Long count = min((Long)a.tally[FOUND], a.capacity);
    for (Long i = thread_number(); i < count; i += (Long)gridDim.x * BLOCK_THREADS) {
        Candidate candidate = a.found[i];
        if (candidate.lowest <= a.limits[candidate.probe]) {
            a.kept[atomicAdd(a.tally + KEPT, 1)] = candidate;
        }
    }
}

// A warp for each of `kept`. Copies it and its features to the end of the pool.
extern "C" __global__ void gather(const Arguments a) {
    if (warp_number() >= a.kept_count) return;
    Candidate candidate = a.kept[warp_number()];
    Long place = a.pool_count + warp_number();
    for (int i = lane(); i < a.width; i += WARP) {
        copy_feature(a.pool_features[place * a.width + i], a.cases[candidate.position * a.width + i]);
    }
    candidate.position = place;
    if (lane() == 0) a.pool[place] = candidate;
}
