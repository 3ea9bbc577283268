"""The explainers. docs/xplique.md lists how they differ from Xplique's."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kleor_dist.api import build_index
from kleor_dist.arrays import Tensor, to_numpy
from kleor_dist.errors import BadArgument, InvalidInput
from kleor_dist.index import Index
from kleor_dist.kernels.distance_names import distance_name
from kleor_dist.limits import MAX_K, require_count
from kleor_dist.models.networks import ModelProjection
from kleor_dist.projections import Projection
from kleor_dist.schema.checks import as_array
from kleor_dist.schema.records import KeyKind
from kleor_dist.store.fs import Location
from kleor_dist.xplique import results, scratch
from kleor_dist.xplique.datasets import read_case_base

_MAX_BATCH_SIZE = 2**63 - 1
Arrays = dict[str, np.ndarray]


class _Kleor:
    """Explain predictions with semi-factuals and nearest unlike neighbours (NUNs).

    Args:
        cases_dataset: An array or tensor; a `tf.data` dataset or `DataLoader` of cases, (cases,
            labels) or (cases, labels, targets); a Dask array; or paths, as for `build_index`.
        targets_dataset: The class predicted for each case. With None, the projection's model
            predicts them.
        labels_dataset: Ground truth, which is only carried along.
        k: Semi-factuals for each query.
        projection: None, a callable or a `Projection`.
        case_returns: What `explain` returns: a name, a list of names, or `"all"`.
        batch_size: Only turns rows into (batch, position) pairs; a batched dataset has its own.
        distance: As for `build_index`.
        client: A `distributed.Client` to work on.
        store: Where to keep the index. By default, a temporary folder that goes with this object.
        build_options: More keywords for `build_index`, such as `device`.

    Attributes:
        index: The `Index` that answers.
    """

    _method: ClassVar[str]

    def __init__(
        self,
        cases_dataset: Any,
        targets_dataset: Any = None,
        labels_dataset: Any = None,
        k: int = 1,
        projection: Any = None,
        case_returns: str | list[str] | None = "examples",
        batch_size: int | None = None,
        distance: Any = "euclidean",
        *,
        client: Any = None,
        store: Location | None = None,
        **build_options: Any,
    ) -> None:
        self.k = k
        results.read_returns(case_returns, has_labels=True)
        try:
            distance_name(distance)
        except InvalidInput as error:
            raise BadArgument(*error.args) from None
        if batch_size is not None:
            require_count("batch_size", batch_size, _MAX_BATCH_SIZE)
        plain = projection is None or isinstance(projection, Projection)
        self.projection = projection if plain else Projection(space_projection=projection)
        cases, targets, labels, own_batch_size = read_case_base(
            cases_dataset, targets_dataset, labels_dataset
        )
        self.cases_dataset, self.targets_dataset, self.labels_dataset = cases, targets, labels

        # Xplique compares columns as they are, and its arguments say it all.
        defaults: dict[str, Any] = {"scale": False, "reset": True}
        self._build_options = defaults | build_options | {"distance": distance}
        self._is_temporary = store is None
        self.index = self._build(store, client)
        _require_classes(self.index)
        self.batch_size = int(own_batch_size or min(batch_size or _MAX_BATCH_SIZE, len(self.index)))
        self.returns = case_returns

    def __getstate__(self) -> dict[str, Any]:
        """A temporary store goes with its owner, so a copy builds its own."""
        return {k: v for k, v in vars(self).items() if not (k == "index" and self._is_temporary)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_temporary:
            self.index = self._build(None, None)

    def _build(self, store: Location | None, client: Any) -> Index:
        projection = self.projection
        if store is None:
            scratch.remove_with(self, store := scratch.make_folder(client))
            if isinstance(projection, ModelProjection) and client is None:
                projection = projection.unstored()
        return build_index(
            self.cases_dataset,
            store,
            targets=self.targets_dataset,
            labels=self.labels_dataset,
            projection=projection,
            client=client,
            **self._build_options,
        )

    @property
    def k(self) -> int:
        return self._k

    @k.setter
    def k(self, k: int) -> None:
        try:
            require_count("k", k, MAX_K)
        except InvalidInput as error:
            raise BadArgument(*error.args) from None
        self._k = int(k)

    @property
    def returns(self) -> list[str]:
        return self._returns

    @returns.setter
    def returns(self, returns: str | list[str] | None) -> None:
        self._returns = results.read_returns(returns, self.index.has_labels)

    @property
    def search_method(self) -> "_SearchMethod":
        return _SearchMethod(self)

    def explain(
        self, inputs: Any, targets: Any = None, *, exclude: Any = None, against: Any = None
    ) -> Arrays:
        """Find each query's semi-factuals and NUN. Other arguments are as for `Index.explain`.

        Returns:
            The arrays named in `returns`. With `include_inputs`, `examples[:, 0]` is the query.

        Raises:
            InvalidInput: The queries or their targets do not fit the cases.

        Example:
            >>> explainer = kd.KLEORSimMiss([[0.0], [4.0], [5.0]], [0, 0, 1])
            >>> explainer.explain([[1.0]], [0])["examples"].tolist()
            [[[4.0]]]
        """
        output = self._search(inputs, targets, exclude=exclude, against=against)
        return self.format_search_output(output, inputs)

    __call__ = explain

    def format_search_output(self, search_output: dict[str, Any], inputs: Any) -> Arrays:
        """Look up the cases and labels of what `search_method.find_examples` found.

        Returns:
            What `explain` would.

        Example:
            >>> explainer = kd.KLEORSimMiss([[0.0], [4.0], [5.0]], [0, 0, 1], case_returns="nuns")
            >>> found = explainer.search_method.find_examples([[1.0]], [0])
            >>> explainer.format_search_output(found, [[1.0]])["nuns"].tolist()
            [[[5.0]]]
        """
        output = {name: to_numpy(values) for name, values in search_output.items()}
        found = {
            name: results.look_up(name, output, self.index, self.batch_size)
            for name in results.keys_of(self.returns)
        }
        if "examples" in found and "include_inputs" in self.returns:
            found["examples"] = results.with_inputs(as_array(inputs, "inputs"), found["examples"])
        return {name: values.view(Tensor) for name, values in found.items()}

    def _search(self, inputs: Any, targets: Any, **options: Any) -> Arrays:
        result = self.index.explain(inputs, targets, k=self.k, method=self._method, **options)
        return results.search_output(result, self.batch_size)


def _require_classes(index: Index) -> None:
    classes = index.lookup.catalog.classes
    if classes is None:
        raise InvalidInput(
            "The cases have no targets; give targets_dataset, or a model's projection."
        )
    if classes.kind is KeyKind.DECIMAL:
        raise InvalidInput("The targets are neither class ids nor probabilities.")


class KLEORSimMiss(_Kleor):
    """The cases of the query's class that are nearest its NUN."""

    _method = "sim-miss"


class KLEORGlobalSim(_Kleor):
    """As `KLEORSimMiss`, among the cases strictly nearer the query than its NUN is."""

    _method = "global-sim"


class KLEORAttrSim(_Kleor):
    """As `KLEORSimMiss`, but first the cases nearer the query than its NUN in the most features."""

    _method = "attr-sim"


@dataclass(frozen=True)
class _SearchMethod:
    explainer: _Kleor

    def find_examples(self, inputs: Any, targets: Any = None) -> Arrays:
        """Search from inputs that are projected already."""
        inputs = as_array(inputs, "inputs")
        flat = inputs.reshape(len(inputs), np.prod(inputs.shape[1:], dtype=int))
        output = self.explainer._search(flat, targets, projected=True)
        return {name: values.view(Tensor) for name, values in output.items()}

    __call__ = find_examples
