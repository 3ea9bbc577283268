"""Exact KLEOR explanations: semi-factuals and nearest unlike neighbours, at cluster scale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kleor_dist.errors import KleorError

if TYPE_CHECKING:
    from kleor_dist.api import build_index, diff, gc, open_index, plan_index, restore, verify
    from kleor_dist.audit import Audit
    from kleor_dist.difference import Difference
    from kleor_dist.explanation import Explanation
    from kleor_dist.index import Index
    from kleor_dist.projections import (
        AttributionProjection,
        HadamardProjection,
        LatentSpaceProjection,
        PretrainedProjection,
        Projection,
    )
    from kleor_dist.query_audit import QueryAudit
    from kleor_dist.sources.custom import ShardedSource
    from kleor_dist.sources.files import Files
    from kleor_dist.xplique import KLEORAttrSim, KLEORGlobalSim, KLEORSimMiss

__version__ = "0.2.0"
__all__ = [
    "AttributionProjection",
    "Audit",
    "Difference",
    "Explanation",
    "Files",
    "HadamardProjection",
    "Index",
    "KLEORAttrSim",
    "KLEORGlobalSim",
    "KLEORSimMiss",
    "KleorError",
    "LatentSpaceProjection",
    "PretrainedProjection",
    "Projection",
    "QueryAudit",
    "ShardedSource",
    "build_index",
    "diff",
    "gc",
    "open_index",
    "plan_index",
    "restore",
    "verify",
]

_HOMES = {
    "Audit": "audit",
    "Difference": "difference",
    "QueryAudit": "query_audit",
    "ShardedSource": "sources.custom",
    "Explanation": "explanation",
    "Files": "sources.files",
    "Index": "index",
    **{name: "projections" for name in __all__ if name.endswith("Projection")},
    **{name: "xplique" for name in __all__ if name.startswith("KLEOR")},
}


def __getattr__(name: str) -> Any:
    # On first use, so that `kleor --help` need not wait for NumPy and Numba.
    if name not in (*__all__, "projections"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES.get(name, 'api')}")
    return globals()[name] if name == "projections" else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
