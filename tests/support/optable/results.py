"""An operator returns one tensor or a tuple of them. Its cotangent is alike, less the integer results."""

import torch


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


def as_results(tensors):
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def map_results(function, results):
    return as_results([function(result) for result in as_tuple(results)])


def floating(results):
    return [result for result in as_tuple(results) if result.is_floating_point()]


def with_cotangents(results, cotangent):
    """The results that have a gradient, and their cotangents, as autograd takes them."""
    pairs = zip(floating(results), as_tuple(cotangent), strict=True)
    return tuple(zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True))


def cotangent_of_ones(results):
    return as_results([torch.ones_like(result) for result in floating(results)])
