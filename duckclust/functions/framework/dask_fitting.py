"""Runs a call's clustering method on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from duckclust.algorithms.result import FitResult
from duckclust.distributed.client import open_client
from duckclust.distributed.dataset import DistributedDataset, open_dataset
from duckclust.distributed.fitting import DistributedFit, fit_distributed
from duckclust.distributed.settings_column import read_settings_texts
from duckclust.functions.framework.engine_arguments import check_dask_support
from duckclust.functions.framework.fitting import Fitter
from duckclust.functions.framework.loading import inherit_options
from duckclust.functions.framework.specs import FunctionCall
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import InfeasibleClusterCountError


@dataclass(frozen=True)
class DaskFitter:
    local: Fitter  # The same method and parameters, for `dataset.sample`.
    dataset: DistributedDataset

    def fit_rows(self, k: int | None) -> DistributedFit:
        return fit_distributed(self.dataset, self.local.method, k, self.local.parameters, self.local.context)

    def fit_each_k(self, ks: list[int]) -> dict[int, FitResult]:
        """Return each feasible k's result, with the sample's labels. Concurrent fits hide each other's latency."""

        def try_fit(k: int) -> FitResult | None:
            try:
                fit = self.fit_rows(k)
            except InfeasibleClusterCountError:
                return None
            return fit.result if fit.row_counts.all() else None

        results = self.local.context.map(try_fit, ks[::-1], "fitting each k")[::-1]
        return {k: result for k, result in zip(ks, results, strict=True) if result}


@contextmanager
def open_dask_fitter(call: FunctionCall, context: ExecutionContext) -> Iterator[DaskFitter]:
    """Load the call's files on the workers, with any settings that it inherits, and free them on exit."""
    fitter, paths = Fitter(call, context), list(call.paths)
    with open_client(call["scheduler"], context) as client:
        settings_texts = read_settings_texts(client, paths, context) if call.inherits_settings else []
        fitter.inherit_method(settings_texts)
        options = inherit_options(fitter.call, settings_texts)
        check_dask_support(fitter.call, options)  # Inherited arguments are unknown at bind time.
        with open_dataset(client, paths, call.schema, options, fitter.call["seed"], context) as dataset:
            fitter.bind_dataset(dataset.sample)
            yield DaskFitter(fitter, dataset)
