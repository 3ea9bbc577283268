// Which cases a probe may take: by class, by constraints (step 10; see `permits.py`), and among copies
// (step 11).

// Whether a probe's interval in this column holds any rank from `lowest` to `highest`.
__device__ inline bool overlaps(const Arguments& a, int probe, int column, int lowest, int highest) {
    Long place = column * a.probe_count + probe;
    return max(a.rank_lows[place], lowest) <= min(a.rank_highs[place], highest);
}

__device__ inline bool may_visit(const Arguments& a, int probe, int cell) {
    bool fits = (a.probe_classes[probe] == a.cell_classes[cell]) == (bool)a.same_class;
    if (!(fits || a.cell_classes[cell] == MIXED) || a.cell_repeats[cell] >= a.surplus_repeats) return false;
    for (int column = 0; column < a.rank_columns; column++) {
        const int* ends = a.cell_ranks + 2 * (cell * a.rank_columns + column);
        if (!overlaps(a, probe, column, ends[0], ends[1])) return false;
    }
    return true;
}

// If not, a probe may take every case of a cell that it visits.
__device__ inline bool varies_in_cells(const Arguments& a) { return a.rank_columns || a.case_classes || a.repeats; }

__device__ inline bool may_take(const Arguments& a, int probe, int position) {
    if (a.case_classes && (a.probe_classes[probe] == a.case_classes[position]) != (bool)a.same_class) return false;
    if (a.repeats && a.repeats[position] >= a.surplus_repeats) return false;
    for (int column = 0; column < a.rank_columns; column++) {
        int rank = a.ranks[position * a.rank_columns + column];
        if (!overlaps(a, probe, column, rank, rank)) return false;
    }
    return true;
}
