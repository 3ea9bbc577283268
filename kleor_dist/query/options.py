"""The options of explaining. `Index.explain`, the commands and job files take them from here."""

from typing import Annotated, Any, TypedDict

from kleor_dist.limits import MAX_K
from kleor_dist.options import COLUMN, FileOptions, Option, Text, count_up_to, one_of, switch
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
    exclude: Annotated[Any, Option(None, "One row for each query to leave out, or -1.")]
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
    sample: Annotated[
        int | None,
        Option(
            None,
            "Only so many of the queries, evenly spaced.",
            Text(int, "N", int),
            count_up_to(2**31),
        ),
    ]
