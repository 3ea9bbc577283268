"""The options of explaining. `Index.explain`, the commands and job files take them from here."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

from kleor_dist.limits import MAX_K
from kleor_dist.options import (
    COLUMN,
    NAMES,
    SWITCH,
    FileOptions,
    Option,
    Text,
    column_names,
    count_up_to,
    one_of,
    switch,
)
from kleor_dist.query.constraint_options import check_where, check_within, parse_where, parse_within
from kleor_dist.query.methods import METHODS


class ExplainOptions(TypedDict, total=False):
    k: Annotated[
        int, Option(1, "Cases for each query.", Text(int, "K", int), count_up_to(MAX_K), flag="-k")
    ]
    method: Annotated[
        str,
        Option(
            "global-sim",
            "sim-miss takes the cases of the query's class that are nearest the NUN; global-sim, "
            "only those nearer the query than the NUN is; attr-sim, first those that are nearer in "
            "the most features. counterfactual and similar take the cases nearest the query, of "
            "other classes and of any.",
            Text(str, "METHOD"),
            one_of(METHODS),
        ),
    ]
    against: Annotated[
        Any,
        Option(
            None,
            "The class to take the NUN from; from Python, also one for each query.",
            Text(str | int | float | bool, "CLASS"),
        ),
    ]
    same: Annotated[
        Sequence[str] | None,
        Option(
            None,
            "Features or metadata in which each case that is found must equal its query.",
            NAMES,
            column_names,
        ),
    ]
    within: Annotated[
        Mapping[str, Any] | None,
        Option(
            None,
            "By column, how far a case may be from its query: an amount either way, or the lowest "
            "and highest change.",
            Text(dict[str, Any], "COL=LOW:HIGH", parse_within),
            check_within,
        ),
    ]
    where: Annotated[
        Mapping[str, Any] | None,
        Option(
            None,
            "By column, the values that a case may have: a list, or a closed interval (in Python, "
            "a tuple), of which either end may be left open.",
            Text(dict[str, Any], "COL=A,B|LOW:HIGH", parse_where),
            check_where,
        ),
    ]
    metadata: Annotated[
        Any, Option(None, "The queries' own, by column, if same or within needs it of an array.")
    ]
    exclude: Annotated[
        Any,
        Option(None, "For each query, a case to leave out: its row, or its id as text; or -1."),
    ]
    exclude_self: Annotated[
        bool, Option(False, "Leave out the case that has the query's own id.", SWITCH, switch)
    ]
    check: Annotated[
        bool,
        Option(
            True,
            "Put each sentence about a table through its model, if that is at hand.",
            SWITCH,
            switch,
        ),
    ]
    projected: Annotated[bool, Option(False, "The inputs are features already.", check=switch)]


class ExplainFilesOptions(ExplainOptions, FileOptions, total=False):
    """With those that only a run over files needs."""

    target: Annotated[
        str | None,
        Option(
            None,
            "Each query's class: a column, or a .npy file. By default the column that the cases "
            "used, or else the model's predictions.",
            COLUMN,
        ),
    ]
    against_column: Annotated[
        str | None, Option(None, "The class to take each NUN from; likewise.", COLUMN)
    ]
    errors: Annotated[
        bool,
        Option(
            False,
            "Only the queries whose class is not their label, each against its label.",
            SWITCH,
            switch,
        ),
    ]
    sample: Annotated[
        int | None,
        Option(
            None,
            "Only so many of the queries, evenly spaced.",
            Text(int, "N", int),
            count_up_to(2**31),
        ),
    ]
