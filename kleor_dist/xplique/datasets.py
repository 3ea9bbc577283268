"""Reading the forms of dataset that Xplique takes, once, with their columns together."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import BadArgument, InvalidInput
from kleor_dist.schema.checks import as_array


class CaseBase(NamedTuple):
    cases: Any
    targets: Any
    labels: Any
    batch_size: int | None  # of a batched dataset


class _Stream(NamedTuple):
    columns: list[Any]
    batch_size: int | None


def read_case_base(cases: Any, targets: Any, labels: Any) -> CaseBase:
    columns, batch_size = _read(cases, "cases_dataset")
    if len(columns) > 3:
        raise BadArgument(
            f"cases_dataset has {len(columns)} columns; give at most (cases, labels, targets)."
        )
    roles = dict(zip(("cases", "labels", "targets"), columns, strict=False))
    for role, dataset in {"labels": labels, "targets": targets}.items():
        if dataset is None:
            continue
        if role in roles:
            raise BadArgument(f"cases_dataset has a column of {role}; pass {role}_dataset=None.")
        for each in (cases, dataset):
            if _shuffles(each):
                raise InvalidInput(
                    f"A shuffled dataset cannot be matched with separate {role}. Put the columns "
                    "in one dataset, as (cases, labels, targets), or do not shuffle."
                )
        roles[role], *others = _read(dataset, f"{role}_dataset").columns
        if others:
            raise BadArgument(f"{role}_dataset must have one column, not {len(others) + 1}.")
    return CaseBase(roles["cases"], roles.get("targets"), roles.get("labels"), batch_size)


def _is_tf_data(dataset: Any) -> bool:
    return hasattr(dataset, "element_spec")


def _is_loader(dataset: Any) -> bool:
    return hasattr(dataset, "collate_fn")


def _read(dataset: Any, name: str) -> _Stream:
    if not (_is_tf_data(dataset) or _is_loader(dataset)):
        paths = dataset if isinstance(dataset, list | tuple) else [dataset]
        kept = hasattr(dataset, "__dask_graph__") or hasattr(dataset, "chunks")
        kept |= len(paths) > 0 and isinstance(paths[0], str | os.PathLike)
        return _Stream([dataset if kept else as_array(dataset, name)], None)
    elements = [_columns_of(element, name) for element in dataset]
    if not elements:
        raise InvalidInput(f"{name} is empty.")
    batched = _is_batched(dataset)
    try:
        columns = [
            (np.concatenate if batched else np.stack)(c) for c in zip(*elements, strict=True)
        ]
    except ValueError as error:
        raise InvalidInput(f"The elements of {name} differ in shape: {error}") from error
    return _Stream(columns, len(elements[0][0]) if batched else None)


def _columns_of(element: Any, name: str) -> list[np.ndarray]:
    columns = element if isinstance(element, tuple | list) else [element]
    if any(isinstance(column, Mapping) for column in columns):
        raise InvalidInput(f"{name} yields dicts; map them to (cases, labels, targets) tuples.")
    return [as_array(column, name) for column in columns]


def _is_batched(dataset: Any) -> bool:
    if _is_loader(dataset):
        return dataset.batch_sampler is not None
    # `drop_remainder` fixes the batch's length, so only the pipeline tells it from a feature axis.
    for step in _steps(dataset):
        if "Batch" in step or "Rebatch" in step or "Unbatch" in step:
            return "Unbatch" not in step
    spec = dataset.element_spec
    shape = (spec[0] if isinstance(spec, tuple) else spec).shape
    return bool(shape.rank != 0 and (shape.rank is None or shape[0] is None))


def _shuffles(dataset: Any) -> bool:
    if _is_loader(dataset):
        return "Random" in type(getattr(dataset.batch_sampler, "sampler", dataset.sampler)).__name__
    return _is_tf_data(dataset) and any("Shuffle" in step for step in _steps(dataset))


def _steps(dataset: Any) -> list[str]:
    """The names of a `tf.data` pipeline's steps, last first."""
    return [type(dataset).__name__, *(s for each in dataset._inputs() for s in _steps(each))]
