"""Explaining files of queries, batch by batch, into one table or page."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from kleor_dist import __version__
from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.progress import progress
from kleor_dist.index import Index
from kleor_dist.jobs.checkpoints import Checkpoints, TableSpool
from kleor_dist.limits import require_report_length
from kleor_dist.log import log
from kleor_dist.options import FileOptions, checked, options_of, takes
from kleor_dist.query.classes import QueryClasses
from kleor_dist.query.options import ExplainFilesOptions
from kleor_dist.query.outputs import Output, require_apart, safe_output
from kleor_dist.query.reading import QueryFiles, query_reading
from kleor_dist.query.run import Answered
from kleor_dist.report.lines import Line
from kleor_dist.report.results import Results
from kleor_dist.report.tables import common_schema, table_format, write_tables
from kleor_dist.schema.batches import Batch, ClassKeys
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.encoding import encode_given
from kleor_dist.schema.given import given_batch
from kleor_dist.sources.base import ShardSize
from kleor_dist.sources.files import Files, sort_roles
from kleor_dist.store.fs import Location, absolute

_BYTES_PER_RESULT = 128


class Explained(NamedTuple):
    queries: int
    without_semi_factual: int
    resumed: int  # queries that an interrupted run had already answered


class _QueryBatch(NamedTuple):
    numbers: np.ndarray  # among all the queries
    batch: Batch

    def explain(
        self, index: Index, options: ExplainFilesOptions, found: Answered | None = None
    ) -> Results:
        return dataclasses.replace(index.answer(self.batch, options, found), numbers=self.numbers)

    def key(self, index: Index, options: ExplainFilesOptions) -> str:
        """Covers all that the answer depends on, so a stale answer is never found."""
        batch, arrays = self.batch, [self.numbers, self.batch.inputs]
        for values in batch.roles.values():
            arrays += (
                [values.keys, values.for_projection] if isinstance(values, ClassKeys) else [values]
            )
        arrays += [] if batch.frame is None else [batch.frame.to_numpy(object)]
        arrays += [*batch.metadata.values(), *batch.metadata_numbers.values()]
        names = *batch.roles, *batch.metadata
        # With a classifier at hand, an answer has more unlike cases.
        settings = __version__, index.fingerprint, index.has_classifier, options
        return digest(*settings, batch.columns, names, *arrays)


@takes(ExplainFilesOptions)
def explain_files(
    index: Index, queries: Sequence[Location], out: Location, **given: Unpack[ExplainFilesOptions]
) -> Explained:
    """Write `out` whole or not at all. Run again after a failure, it skips the finished batches."""
    options: ExplainFilesOptions = checked(ExplainFilesOptions, given)
    if not (as_page := is_page(out)):
        table_format(out)
    roles = {"targets": options["target"], "ids": None}
    if options["against_column"] is not None:
        if options["against"] is not None:
            raise InvalidInput("Give one class to explain against, or a column of them; not both.")
        roles["against"] = options["against_column"]
    if options["errors"] and ("against" in roles or options["against"] is not None):
        raise InvalidInput("errors explains each query against its label, so give no other class.")
    named, apart = sort_roles(roles)
    catalog = index.lookup.catalog
    own = {name: value for name, value in given.items() if name in options_of(FileOptions)}
    size = ShardSize(feature_bytes=options["k"] * _BYTES_PER_RESULT)
    reading = query_reading(catalog.contents, named, own)
    output = safe_output(out, index.lookup)
    files = QueryFiles.open(catalog, Files(queries), reading, size)
    fingerprints = (part.extent.fingerprint for part in files.parts)
    require_apart(out, "queries", [*map(absolute, queries)], reading.format, fingerprints)
    total = len(files)
    count = min(total, options["sample"] or total)
    if as_page:
        require_report_length(0 if options["errors"] else count, options["k"])
        index.lookup.require_source()
    batches = _read(files, apart, needs_against="against" in roles)
    if count < total:
        batches = _sampled(batches, np.arange(count) * total // count)
    batches = _counted(batches, count)
    if options["errors"]:
        batches = _errors(index, batches)
    if as_page:
        return _write_page(index, batches, output, options, sampled_from=total * (count < total))
    return _write_table(index, batches, output, options)


def is_page(out: Location) -> bool:
    return absolute(out).lower().endswith((".html", ".htm"))


def _read(
    files: QueryFiles, apart: Mapping[str, np.ndarray], *, needs_against: bool
) -> Iterator[_QueryBatch]:
    """`apart` has classes for all the queries, from .npy files."""
    for role, values in apart.items():
        if len(values) != len(files):
            raise InvalidInput(
                f"There are {len(files):,} queries but {len(values):,} {role} classes."
            )
    encoded, first = encode_given(given_batch(apart, "The queries"), files.schema), 0
    for batch in files.batches():
        numbers = first + np.arange(len(batch))
        batch = dataclasses.replace(
            batch, **{role: keys[numbers] for role, keys in encoded.items()}
        )
        if needs_against and batch.against is None:
            raise InvalidInput(f"{batch.origin.name} has no column named 'against'.")
        yield _QueryBatch(numbers, batch)
        first += len(numbers)


def _sampled(batches: Iterator[_QueryBatch], chosen: np.ndarray) -> Iterator[_QueryBatch]:
    for numbers, batch in batches:
        if (kept := np.isin(numbers, chosen)).any():
            among = Origin(f"The sample of {batch.origin.name}")
            yield _QueryBatch(numbers[kept], dataclasses.replace(batch.about(kept), origin=among))


def _errors(index: Index, batches: Iterator[_QueryBatch]) -> Iterator[_QueryBatch]:
    """A batch that has none is still given, as the table takes its columns from it."""
    lookup, judged = index.lookup, 0
    catalog, labels = lookup.catalog, lookup.label_classes
    classes = QueryClasses(catalog.classes, catalog.contents.schema.thresholds)
    present = catalog.named(np.array(catalog.classes.names)).tolist() if catalog.classes else []
    plain = checked(ExplainFilesOptions, {"method": "similar"})
    for queries in batches:
        results = queries.explain(index, plain)
        own, true = results.answered.classes.tolist(), [*map(labels.of, results.labels)]
        known = [n for n in range(len(own)) if own[n] is not None and true[n] is not None]
        wrong, judged = [n for n in known if own[n] != true[n]], judged + len(known)
        if lacking := {true[n] for n in wrong}.difference(present):
            log.warning(
                "Left out the queries labelled %s, as no case has that class.", min(lacking)
            )
        chosen = np.array([n for n in wrong if true[n] not in lacking], np.intp)
        origin = Origin(f"The errors of {queries.batch.origin.name}")
        batch = dataclasses.replace(queries.batch.about(chosen), origin=origin)
        if len(chosen):
            against = classes.given("against", [true[n] for n in chosen], len(chosen), origin)
            batch = dataclasses.replace(batch, against=against)
        yield _QueryBatch(queries.numbers[chosen], batch)
    if not judged:
        raise InvalidInput(
            "errors needs queries that have both a predicted class and a label that is one of the "
            "classes. Give their labels as the cases' were; if the classes go by number, name them "
            "with class_names (--class-names)."
        )


def _counted(batches: Iterator[_QueryBatch], total: int) -> Iterator[_QueryBatch]:
    with progress("Explaining", total, "queries") as advance:
        for queries in batches:
            yield queries
            advance(len(queries.numbers))


def _write_table(
    index: Index, batches: Iterator[_QueryBatch], out: Output, options: ExplainFilesOptions
) -> Explained:
    checkpoints, schema = Checkpoints(out), None
    count = unanswered = resumed = 0
    with TableSpool(out) as tables:
        for queries in batches:
            key = queries.key(index, options)
            results = queries.explain(index, options, answered := checkpoints.find(key))
            if answered:
                resumed += len(queries.numbers)
            else:
                checkpoints.save(key, results.answered)
            tables.add(table := results.table())
            schema = common_schema(schema or table.schema, table.schema, queries.batch.origin.name)
            unanswered += table["row"].null_count
            count += len(queries.numbers)
        write_tables(out, schema, tables)
    checkpoints.clear()
    return Explained(count, unanswered, resumed)


def _write_page(
    index: Index,
    batches: Iterator[_QueryBatch],
    out: Output,
    options: ExplainFilesOptions,
    sampled_from: int,
) -> Explained:
    from kleor_dist.report.pages import write_report

    count = unanswered = 0

    def lines() -> Iterator[Line]:
        nonlocal count, unanswered
        for queries in batches:
            require_report_length(count := count + len(queries.numbers), options["k"])
            results = queries.explain(index, options)
            unanswered += int((results.answered.answer.rows[:, 0] < 0).sum())
            yield from results.lines()

    write_report(out, index.lookup, options, lines(), sampled_from)
    return Explained(count, unanswered, 0)
