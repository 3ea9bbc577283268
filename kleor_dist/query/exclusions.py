"""The one case that each query may not take, from its row or its id."""

from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.query.options import ExplainOptions
from kleor_dist.schema.batches import Batch
from kleor_dist.store.catalog import Catalog


def excluded_rows(catalog: Catalog, queries: Batch, options: ExplainOptions) -> np.ndarray:
    """-1 for none."""
    exclude, count = options["exclude"], len(queries)
    if options["exclude_self"]:
        if exclude is not None:
            raise InvalidInput("Give exclude or exclude_self; not both.")
        if queries.ids is None and count:
            raise InvalidInput("exclude_self needs ids, and these queries have none.")
        return catalog.rows_of([] if queries.ids is None else queries.ids)
    if exclude is None:
        return np.full(count, -1)
    if np.shape(exclude) != (count,):
        raise InvalidInput(
            f"exclude has shape {np.shape(exclude)}; give one for each of {count} queries."
        )
    if not _are_ids(catalog, exclude):
        return catalog.as_rows(exclude, "exclude")
    ids = np.ma.asarray(exclude, object).tolist()
    is_given = np.array([each not in (None, "", -1) and each == each for each in ids], bool)
    rows = np.where(is_given, catalog.rows_of(ids), -1)
    for position in np.flatnonzero(is_given & (rows < 0)):
        raise InvalidInput(f"exclude has the id {ids[position]!r}, which no case has.")
    return rows


def _are_ids(catalog: Catalog, values: Any) -> bool:
    """Whole numbers are rows, unless they are a data frame's column of ids."""
    own = catalog.contents.reading.roles.get("ids", "ids")
    names = {own.casefold(), "id"} if own == "ids" else {own.casefold()}
    is_id_column = str(getattr(values, "name", "")).casefold() in names
    return is_id_column or any(isinstance(each, str) for each in np.asarray(values, object))
