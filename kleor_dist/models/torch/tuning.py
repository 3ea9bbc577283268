"""Making a convolutional module faster without changing what it computes."""

import copy
from contextlib import suppress
from itertools import pairwise
from typing import Any

from kleor_dist.models.torch.heads import named_outputs

_TOLERANCE = 2e-5  # of the outputs' length


def tuned(module: Any, like: Any) -> tuple[Any, Any]:
    """A module, and the layout for its batches: a faster pair if a trial finds it equal."""
    import torch

    # The same on every worker, so that all come to the same choice.
    batch = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    with suppress(Exception):  # Such as a `view` that needs the usual layout.
        with torch.no_grad():
            faster = _with_normalisations_folded(copy.deepcopy(module), batch)
            faster = faster.to(memory_format=torch.channels_last)
            found = named_outputs(faster(batch.clone(memory_format=torch.channels_last)))
            expected = named_outputs(module(batch))
        if all((found[n] - e).norm() <= _TOLERANCE * e.norm() for n, e in expected.items()):
            return faster, torch.channels_last
    return module, torch.contiguous_format


def _with_normalisations_folded(module: Any, batch: Any) -> Any:
    """Each batch normalisation that directly follows a convolution becomes part of its weights."""
    from torch import nn
    from torch.nn.utils import fuse_conv_bn_weights

    calls: list[tuple[Any, Any, Any]] = []
    hooks = [
        each.register_forward_hook(lambda layer, given, out: calls.append((layer, given[0], out)))
        for each in module.modules()
        if type(each) in (nn.Conv2d, nn.BatchNorm2d)
    ]
    module(batch[:1].clone())
    for hook in hooks:
        hook.remove()
    for (first, _, made), (second, given, _) in pairwise(calls):
        if (type(first), type(second)) == (nn.Conv2d, nn.BatchNorm2d) and given is made:
            statistics = second.running_mean, second.running_var, second.eps
            first.weight, first.bias = fuse_conv_bn_weights(
                first.weight, first.bias, *statistics, second.weight, second.bias
            )
            second.forward = nn.Identity().forward
    return module
