// Step 10: constraints, as intervals of whole numbers. See `permits.py`.

// Whether a probe's interval in this column holds any rank from `lowest` to `highest`.
__device__ inline bool overlaps(const Arguments& a, int probe, int column, int lowest, int highest) {
    Long place = column * a.probe_count + probe;
    return max(a.rank_lows[place], lowest) <= min(a.rank_highs[place], highest);
}

__device__ inline bool may_visit(const Arguments& a, int probe, int cell) {
    for (int column = 0; column < a.rank_columns; column++) {
        const int* ends = a.cell_ranks + 2 * (cell * a.rank_columns + column);
        if (!overlaps(a, probe, column, ends[0], ends[1])) return false;
    }
    return true;
}

__device__ inline bool may_take(const Arguments& a, int probe, int position) {
    for (int column = 0; column < a.rank_columns; column++) {
        int rank = a.ranks[position * a.rank_columns + column];
        if (!overlaps(a, probe, column, rank, rank)) return false;
    }
    return true;
}
