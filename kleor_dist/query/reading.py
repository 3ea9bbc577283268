"""Queries from files, frames and arrays, read as a version's cases were."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import is_pil_image, pictures_of
from kleor_dist.log import log
from kleor_dist.options import FileOptions, checked
from kleor_dist.query.classes import class_kinds
from kleor_dist.query.projecting import require_raw_pixels
from kleor_dist.schema.batches import Batch, RawBatch, join
from kleor_dist.schema.checks import Origin, as_array
from kleor_dist.schema.encoding import encode
from kleor_dist.schema.features import UNSEEN, codes_of
from kleor_dist.schema.forms import NO_VALUE
from kleor_dist.schema.inference import infer_schema, may_have_decimal_commas
from kleor_dist.schema.profiles import Profile, merge, profile_of
from kleor_dist.schema.reading import Reading, require_name
from kleor_dist.schema.records import Column, Schema
from kleor_dist.sources import as_items, as_paths, as_texts, is_table, open_source
from kleor_dist.sources.base import Part, ShardSize
from kleor_dist.sources.files import Files
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import Contents

QUERIES = "The queries"
_LISTED_FILES = 5
_FLAGS = {"0": "False", "1": "True"}
_NO_VALUE = re.compile(NO_VALUE)


def query_reading(
    contents: Contents, roles: dict[str, str], file_options: Mapping[str, Any] | None = None
) -> Reading:
    cases, own = contents.reading, checked(FileOptions, file_options or {})
    if roles and (cases.image_shape or contents.schema.text or contents.has_labels):
        roles = {"labels": "labels"} | roles
    return replace(
        cases,
        roles=roles,
        features=contents.schema.input_names or cases.features,
        for_classifier=contents.schema.classifier_names,
        categorical=(),
        skip_errors=False,
        indexed_roles=cases.roles,
        decimal_is_inherited="decimal" not in (file_options or ()),
        **{name: own[name] for name in file_options or ()},
    )


def query_schema(catalog: Catalog, profile: Profile, reading: Reading) -> Schema:
    """The version's, but for what is the queries' own: their ids and labels."""
    cases = catalog.contents.schema
    commas = cases.decimal_commas or may_have_decimal_commas(cases.columns, profile)
    if cases.input_names:
        profile = replace(profile, columns={}, left_out={})
    own = infer_schema(profile, reading)
    return replace(
        cases,
        columns=cases.columns or own.columns,  # Arrays can be asked about from a table.
        vectors=own.vectors,
        roles=own.roles | class_kinds(catalog.classes, own.roles, cases.thresholds),
        decimal_commas=(commas or own.decimal_commas) and not reading.decimal,
    )


@dataclass(frozen=True)
class QueryFiles:
    parts: Sequence[Part]
    schema: Schema
    reading: Reading

    @classmethod
    def open(
        cls,
        catalog: Catalog,
        queries: Any,
        reading: Reading,
        size: ShardSize,
    ) -> "QueryFiles":
        """`queries` are `Files`, or a dataset."""
        of_images = catalog.contents.reading.image_shape
        source = open_source(queries, reading, catalog.storage.url)
        files = source.list()
        if source.reading.image_shape and not of_images:
            raise InvalidInput(
                "The cases were not image files, so nothing says how to turn images into queries; "
                "give the queries in the cases' form."
            )
        for name, why in list(source.passed_over.items())[:_LISTED_FILES]:
            log.warning("Passed over %s: %s.", name, why)
        surveys = {file: found for file in files if (found := source.survey(file)).rows}
        if not surveys:
            raise InvalidInput("The query files hold no queries.")
        schema = query_schema(catalog, merge(each.profile for each in surveys.values()), reading)
        parts = [
            part
            for file, survey in surveys.items()
            for part in source.split(size, file, files[file], survey.shaped_by(schema))
        ]
        return cls(parts, schema, source.reading)

    def __len__(self) -> int:
        return sum(part.extent.rows for part in self.parts)

    def batches(self) -> Iterator[Batch]:
        for part in self.parts:
            for raw in part.read(self.reading):
                yield _encode(raw, self.schema, self.reading)


def read_queries(catalog: Catalog, inputs: Any, target_column: str | None) -> Batch:
    """Whatever `Index.explain` was given, as one batch."""
    return join(list(query_batches(catalog, inputs, target_column)))


def query_batches(catalog: Catalog, inputs: Any, target_column: str | None) -> Iterator[Batch]:
    """Files and datasets come a batch at a time."""
    contents, roles = catalog.contents, {"targets": target_column or "targets", "ids": "ids"}
    reading = query_reading(contents, roles, inputs.options if isinstance(inputs, Files) else None)
    if contents.schema.text and (texts := as_texts(inputs)):
        inputs = {contents.schema.text: texts}
    if contents.reading.image_shape and (
        images := _as_images(inputs, contents.reading.image_shape)
    ):
        return iter([_read_images(images, reading)])
    if (paths := as_paths(inputs)) or as_items(inputs, reading) is not None:
        files = QueryFiles.open(catalog, Files(paths) if paths else inputs, reading, ShardSize())
        return files.batches()
    return iter([_read_values(catalog, inputs, reading, target_column)])


def _read_values(
    catalog: Catalog, inputs: Any, reading: Reading, target_column: str | None
) -> Batch:
    contents = catalog.contents
    if hasattr(inputs, "to_frame") and contents.schema.input_names:  # One row of a pandas frame.
        inputs = inputs.to_dict()
    if isinstance(inputs, dict):
        inputs = {name: values if np.ndim(values) else [values] for name, values in inputs.items()}
    if is_table(inputs):
        return _read_table(catalog, inputs, reading)
    if target_column:
        raise InvalidInput(f"An array has no column {target_column!r}; pass the targets.")
    if contents.schema.columns:
        rows = (
            np.array(inputs, object)
            if isinstance(inputs, list | tuple)
            else as_array(inputs, QUERIES)
        )
        raw = RawBatch(Origin(QUERIES), len(np.atleast_1d(rows)), rows)
        return _encode(raw, contents.schema, reading)
    if contents.schema.text and np.size(inputs):
        raise InvalidInput("This index takes text: a list of sentences, a table, or files.")
    return Batch(Origin(QUERIES), as_array(inputs, QUERIES))


def with_metadata(catalog: Catalog, queries: Batch, given: Any) -> Batch:
    """`given` has values by column: one for each query, or one for all."""
    from kleor_dist.schema.tables import encode_metadata

    schema, columns = catalog.contents.schema, {}
    if not hasattr(given, "items"):
        raise InvalidInput(f"metadata must be a dict or a data frame, not {type(given).__name__}.")
    for name, values in given.items():
        require_name(str(name), [column.name for column in schema.metadata], "The metadata")
        columns[str(name)] = values if np.ndim(values) else [values] * len(queries)
        if (count := len(columns[str(name)])) != len(queries):
            raise InvalidInput(
                f"There are {len(queries):,} queries but {count:,} values of {name}."
            )
    raw = RawBatch(queries.origin, len(queries), columns=columns)
    texts, numbers = encode_metadata(raw, schema, query_reading(catalog.contents, {}))
    return dataclasses.replace(
        queries,
        metadata=queries.metadata | texts,
        metadata_numbers=queries.metadata_numbers | numbers,
    )


def _as_images(inputs: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    """Pillow's images, or arrays that need resizing; one or several. Otherwise none."""
    if is_pil_image(inputs):
        return [inputs]
    if isinstance(inputs, list | tuple):
        return (
            inputs
            if all(
                is_pil_image(each) or (isinstance(each, np.ndarray) and each.ndim > 1)
                for each in inputs
            )
            else ()
        )
    if not isinstance(inputs, np.ndarray) or inputs.ndim < 3 or inputs.shape[1:3] == shape[:2]:
        return ()
    is_one = inputs.ndim == 3 and inputs.shape[2] in (1, 3, 4)
    return [inputs] if is_one else list(inputs)


def _read_images(images: Sequence[Any], reading: Reading) -> Batch:
    for each in images:
        if isinstance(each, np.ndarray):
            require_raw_pixels(each)
    pictures = pictures_of(images, reading.image_shape or (), reading.resize)
    inputs = pictures if reading.model_decodes else np.stack([each.pixels() for each in pictures])
    return Batch(Origin(QUERIES), inputs)


def _read_table(catalog: Catalog, table: Any, reading: Reading) -> Batch:
    from kleor_dist.sources.frames import FrameReader

    table = table.compute() if hasattr(table, "to_delayed") else table
    reader = FrameReader(table, reading, "The table of queries")
    if not len(reader):
        return Batch(Origin(QUERIES), np.empty(0))
    (raw,) = reader.batches(0, len(reader), len(reader))
    return encode_alone(catalog, raw, reading)


def encode_alone(catalog: Catalog, raw: RawBatch, reading: Reading) -> Batch:
    """Of a batch that is all the queries there are."""
    unsettled = (
        dataclasses.replace(raw, columns={}, for_classifier={})
        if catalog.contents.schema.input_names
        else raw
    )
    return _encode(raw, query_schema(catalog, profile_of(unsettled, reading), reading), reading)


def _encode(raw: RawBatch, schema: Schema, reading: Reading) -> Batch:
    """An array gives a table's columns in order."""
    if raw.inputs is not None and schema.columns:
        if raw.inputs.shape[1:] != (len(schema.columns),) and raw.inputs.shape != (0,):
            raise InvalidInput(
                f"{raw.origin.name}: the shape is {raw.inputs.shape}, but this index takes a data "
                f"frame, or rows of its {len(schema.columns)} columns in order."
            )
        columns = dict(
            zip(schema.names, raw.inputs.reshape(-1, len(schema.columns)).T, strict=True)
        )
        raw = dataclasses.replace(
            raw, inputs=None, columns=raw.columns | columns, for_classifier=columns
        )
    batch = encode(raw, schema, reading)
    for position, column in enumerate(schema.columns):
        if column.is_category and raw.typed:
            batch = _with_zeros_restored(batch, position, column)
        if column.is_category and not column.literal:
            batch = _with_no_value_matched(batch, position, column)
            if column.categories and set(column.categories) <= set(_FLAGS.values()):
                spellings = batch.columns[position].categories or ()
                batch = _respelt(batch, position, [_FLAGS.get(name, name) for name in spellings])
    return batch


def _with_zeros_restored(batch: Batch, position: int, column: Column) -> Batch:
    """pandas reads a file's 02139 as 2139, which is that code unless the cases have both."""
    own = batch.columns[position]
    if not any(name.isdecimal() for name in own.categories or ()):
        return batch
    codes = defaultdict(list)
    for name in filter(str.isdecimal, column.categories):
        codes[name.lstrip("0") or "0"].append(name)
    spellings = [codes[n][0] if len(codes.get(n, ())) == 1 else n for n in own.categories or ()]
    return _respelt(batch, position, spellings)


def _with_no_value_matched(batch: Batch, position: int, column: Column) -> Batch:
    """pandas reads a file's NA as missing, so one table has NA as a file and NaN as a frame.

    Where the cases have only one of the two, a query that has the other means the same.
    """
    codes, own = batch.inputs[:, position], batch.columns[position]
    spellings = own.categories or ()
    if column.missing:
        words = [code for code, name in enumerate(spellings) if _NO_VALUE.fullmatch(name)]
        known = codes_of(own, column) if words else []
        codes[np.isin(codes, [code for code in words if known[code] == UNSEEN])] = np.nan
    elif (
        np.isnan(codes).any()
        and len(names := [*filter(_NO_VALUE.fullmatch, column.categories)]) == 1
    ):
        log.warning("Some queries lack %s; that is taken for the cases' %r.", column.name, *names)
        codes[np.isnan(codes)] = len(spellings)
        return _respelt(batch, position, [*spellings, *names])
    return batch


def _respelt(batch: Batch, position: int, spellings: Sequence[str]) -> Batch:
    columns = list(batch.columns)
    columns[position] = replace(columns[position], categories=tuple(spellings))
    return dataclasses.replace(batch, columns=tuple(columns))
