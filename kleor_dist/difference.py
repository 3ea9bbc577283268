"""What changed between two versions of a store."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kleor_dist.build import settings
from kleor_dist.query.lookup import CaseLookup
from kleor_dist.query.outputs import safe_output
from kleor_dist.schema.spellings import class_spelling
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.fs import Location
from kleor_dist.store.manifest import Shard

if TYPE_CHECKING:
    import pandas as pd

_LISTED_FLIPS = 20
_FLAGS = "added", "removed", "relabelled", "flipped"


class Difference:
    """The cases that differ between two versions, matched by id. Features are not compared.

    Attributes:
        before, after: The versions' numbers.
        added, removed: How many cases are only in the later one, and only in the earlier.
        relabelled, flipped: How many of the others have another label, and another class.
        flips: How many went from each class to each other, the commonest first.
        settings: A line for each that changed.
    """

    def __init__(self, before: Catalog, after: Catalog) -> None:
        self.before, self.after, self._catalogs = before.version, after.version, (before, after)
        self._changed = _changed_cases(before, after)
        counts = (int(self._changed[flag].sum()) for flag in _FLAGS)
        self.added, self.removed, self.relabelled, self.flipped = counts
        flipped = self._changed[self._changed["flipped"]]
        sides = (_cells(each, "class", flipped[f"row_{side}"]) for side, each in self._sides)
        self.flips = dict(
            Counter(zip(*(each.tolist() for each in sides), strict=True)).most_common()
        )
        old, new = (each.contents.classifier for each in (before, after))
        self.settings = settings.changes(before.contents, after.contents, is_retrained=old != new)

    def __repr__(self) -> str:
        counts = ", ".join(f"{getattr(self, flag):,} {flag}" for flag in _FLAGS)
        return f"<Difference from version {self.before} to {self.after}: {counts}>"

    def summary(self) -> dict[str, Any]:
        """Give the counts, the commonest flips and the settings.

        Returns:
            What `kleor diff --json` prints.

        Example:
            >>> _ = kd.build_index(loans[:3], "loans.zarr")
            >>> kd.diff("loans.zarr", 1, 2).summary()["removed"]
            1
        """
        flips = list(self.flips.items())[:_LISTED_FLIPS]
        has_ids = all(shard.ids for each in self._catalogs for shard in each.contents.shards[:1])
        return {
            "before": self.before,
            "after": self.after,
            "matched_by": "id" if has_ids else "position in the source, as the cases have no ids",
            **{flag: getattr(self, flag) for flag in _FLAGS},
            "flips": [{"from": old, "to": new, "cases": count} for (old, new), count in flips],
            "settings": list(self.settings),
        }

    def to_frame(self) -> "pd.DataFrame":
        """List the cases that differ.

        Returns:
            A line for each: its `id`; whether it was `added`, `removed`, `relabelled` or `flipped`;
            and its row, class and label, each `_before` and `_after`.

        Example:
            >>> _ = kd.build_index(loans.replace({"declined": "referred"})[1:], "loans.zarr")
            >>> kd.diff("loans.zarr", 1, 2).to_frame()[["id", "removed", "flipped"]].values.tolist()
            [['b', False, True], ['a', True, False]]
        """
        from kleor_dist.report.tables import to_pandas

        return to_pandas(self._table())

    def save(self, out: Location) -> None:
        """Write that list as `.parquet`, `.csv` or `.jsonl`, whole or not at all.

        Raises:
            InvalidInput: The file has another ending, or is in the source or the store.

        Example:
            >>> kd.diff("loans.zarr", 1, 1).save("changes.csv")
        """
        from kleor_dist.report.tables import table_format, write_tables

        table_format(out)
        output, table = safe_output(out, CaseLookup(self._catalogs[1], None)), self._table()
        write_tables(output, table.schema, [table])

    @property
    def _sides(self) -> list[tuple[str, Catalog]]:
        return list(zip(("before", "after"), self._catalogs, strict=True))

    def _table(self) -> Any:
        from kleor_dist.report.tables import masked_table

        changed = self._changed
        ids = changed["id"].to_numpy()
        columns = {"id": ids, **{flag: changed[flag].to_numpy() for flag in _FLAGS}}
        for what in ("row", "class", "label"):
            for side, catalog in self._sides:
                columns[f"{what}_{side}"] = _cells(catalog, what, changed[f"row_{side}"])
        return masked_table(columns)


def _cells(catalog: Catalog, what: str, rows: Any) -> np.ma.MaskedArray:
    """Masked where a row is -1, or the version has no such thing."""
    rows = np.asarray(rows, np.int64)
    if what == "row":
        return np.ma.masked_less(rows, 0)
    if not catalog.contents.shards or (what == "label" and not catalog.first_shard.labels):
        return np.ma.MaskedArray(np.zeros(len(rows), np.int64), mask=True)
    if what != "label":
        return catalog.ids(rows) if what == "id" else catalog.targets(rows)
    labels = catalog.labels(rows)
    if labels.ndim == 1:
        return labels
    spelt = np.array([str(each) for each in labels.data.tolist()], str)
    return np.ma.MaskedArray(spelt, np.ma.getmaskarray(labels).any(axis=1))


def _changed_cases(before: Catalog, after: Catalog) -> "pd.DataFrame":
    """Their ids, flags, and rows, with -1 for none; in the later version's order."""
    import pandas as pd

    sides = {}
    for side, (own, other) in {"before": (before, after), "after": (after, before)}.items():
        rows = _rows_outside(own, other.contents.shards)
        sides[side] = pd.DataFrame({"id": _cells(own, "id", rows).data, f"row_{side}": rows})
    as_text = any(each["id"].dtype.kind not in "iu" for each in sides.values() if len(each))
    for side, frame in sides.items():
        frame["id"] = frame["id"].astype(str if as_text else np.int64)
        sides[side] = frame.assign(copy=frame.groupby("id").cumcount())  # An id may be repeated.
    both = sides["after"].merge(sides["before"], "outer", ["id", "copy"])
    both = both.sort_values(["row_after", "row_before"]).fillna(-1)
    both = both.astype({"row_before": np.int64, "row_after": np.int64})
    both = both.assign(added=both["row_before"] < 0, removed=both["row_after"] < 0)

    stayed = ~(both["added"] | both["removed"])
    for flag, what in {"relabelled": "label", "flipped": "class"}.items():
        old, new = _cells(before, what, both["row_before"]), _cells(after, what, both["row_after"])
        if what == "class" and stayed.any():
            old = _as_renamed(old, before, after)
        both[flag] = stayed & (_spelt(old) != _spelt(new))
    return both[both[list(_FLAGS)].any(axis=1)]


def _rows_outside(catalog: Catalog, others: Sequence[Shard]) -> np.ndarray:
    """Leaves out the shards that the other version has too, so that an append costs little."""

    def essence(shard: Shard) -> tuple[Any, ...]:
        arrays = shard.ids, shard.classes, shard.labels, shard.unlabelled
        return shard.file, shard.offset, shard.rows, shard.skipped, arrays

    shared = set(map(essence, others))
    own = zip(catalog.contents.shards, catalog.first_rows, strict=False)
    rows = [first + shard.eligible for shard, first in own if essence(shard) not in shared]
    return np.concatenate([np.empty(0, np.int64), *rows])


def _as_renamed(classes: np.ma.MaskedArray, before: Catalog, after: Catalog) -> np.ma.MaskedArray:
    """New names for the same class numbers flip no prediction."""
    old, new = (each.classes.class_names if each.classes else () for each in (before, after))
    is_numbered = all(
        each.classes and all(type(name) is int for name in each.classes.names)
        for each in (before, after)
    )
    if not is_numbered or set(old) & set(new) or (old and new and len(old) != len(new)):
        return classes
    numbers = classes.data
    if old:
        known = {name: number for number, name in enumerate(old)}
        numbers = np.array([known.get(name, 0) for name in numbers.tolist()], np.int64)
    return np.ma.MaskedArray(after.named(numbers), classes.mask)


def _spelt(values: np.ma.MaskedArray) -> np.ndarray:
    """So that 3 equals 3.0 and "3", as a column's type may change with the rest of it."""
    distinct, positions = np.unique(values.data, return_inverse=True)
    names = np.array([class_spelling(str(each)) for each in distinct.tolist()], str)
    return np.where(np.ma.getmaskarray(values), "", names[positions])
