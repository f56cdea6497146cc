"""Saliency by guided backpropagation: which inputs raise a site's mosaic logit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import AUTO_PLATFORM
from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS, N, decode_bases
from smalti.genome.ploidy import Sex
from smalti.genome.reference import Reference
from smalti.genome.variants import Variant
from smalti.io.site_notation import RequestedSite
from smalti.models.model_file import Model
from smalti.training.supplied_sites import (
    can_encode,
    create_exhaustive_scanner,
    create_variant_tiles,
    profile_variants,
)

# Prefixes of the names of the autograd nodes that are activation functions.
_ACTIVATION_PREFIXES = ("Relu", "Silu", "Clamp")


class Explanation(NamedTuple):
    """A site's score, which passes from 0, and its inputs and gradients by encoder field, such as `image`."""

    site: Variant
    score: float
    inputs: dict[str, NDArray[np.uint8]]
    gradients: dict[str, NDArray[np.float32]]
    feature_names: Mapping[str, Sequence[str]]


def _split_fields(values: NDArray[Any], tensor_dtype: np.dtype[np.void]) -> dict[str, NDArray[Any]]:
    """Split `values`, one for each byte of a tensor, into the array fields of `tensor_dtype`."""
    return {
        name: values[offset : offset + field_dtype.itemsize].reshape(field_dtype.shape)
        for name, (field_dtype, offset, *_) in (tensor_dtype.fields or {}).items()
        if field_dtype.shape
    }


def compute_guided_gradient(output: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    """Return the gradient of a scalar `output`, propagating only positive values through each activation.

    The hooks are on autograd nodes, not on modules, because several networks use functional activations.
    """
    pending_nodes = [output.grad_fn]
    visited_nodes = set()
    while pending_nodes:
        node = pending_nodes.pop()
        if node is None or node in visited_nodes:
            continue
        visited_nodes.add(node)
        if node.name().startswith(_ACTIVATION_PREFIXES):
            node.register_prehook(lambda gradients: (gradients[0].clamp(min=0),))
        pending_nodes += [input_node for input_node, _ in node.next_functions]
    return torch.autograd.grad(output, inputs)[0]


def _list_snvs(reference: Reference, site: RequestedSite) -> list[Variant]:
    contig, position, alt = site
    ref = decode_bases(reference.fetch(contig, position, position + 1))
    alts = BASE_SYMBOLS[:N] if alt is None else BASE_SYMBOLS[alt]
    return [Variant(contig, position, ref, base) for base in alts if base != ref]


def explain_site(
    alignments: Alignments,
    model: Model,
    site: RequestedSite | Variant,
    sex: Sex = "unknown",
    depth: float | None = None,
    platform: str = AUTO_PLATFORM,
    force_sex: bool = False,
) -> Explanation:
    """Score one site and compute its saliency.

    Args:
        alignments: The sample's reads.
        model: The model to explain.
        site: A variant or a position. If it has no ALT allele, the commonest non-reference base is used.
        sex: The sample's sex.
        depth: The sample's typical depth; estimated if None.
        platform: A value of `--platform`.
        force_sex: Accept a `sex` that the reads contradict.
    """
    classifier = model.classifier
    variants = [site] if isinstance(site, Variant) else _list_snvs(alignments.reference, site)
    if not can_encode(classifier.encoder, variants[0]):
        raise InputError("--site", f"{variants[0]} is not an SNV, and the model scores only SNVs")
    profile = profile_variants(
        alignments, variants, sex=sex, force_sex=force_sex, depth=depth, platform=platform
    )
    scanner = create_exhaustive_scanner(alignments, profile.sample, classifier.encoder)
    evidence = scanner(next(create_variant_tiles(variants, len(variants))))
    if not len(evidence.tensors):
        raise InputError(
            alignments.path, f"has no high-quality fragment at {site.contig}:{variants[0].start + 1}"
        )
    allele_index = int(evidence.sites["alt_count"].argmax())
    tensor = evidence.tensors[allele_index]

    inputs = torch.tensor(tensor[None], dtype=torch.float32, requires_grad=True)
    logits = classifier.create_module(model.weights).eval()(inputs)
    gradient = compute_guided_gradient(logits[0, classifier.mosaic_outputs].mean(), inputs)
    return Explanation(
        site=variants[allele_index],
        score=model.compute_scores(logits.detach().numpy(), np.float64).item(),
        inputs=_split_fields(tensor, classifier.encoder.dtype),
        gradients=_split_fields(gradient[0].numpy(), classifier.encoder.dtype),
        feature_names=classifier.encoder.feature_names,
    )
