"""Selects the decision rule, Smalti's or DeepMosaic's, that a model file or a scored shard calls for."""

__lazy_modules__ = ["smalti.compat.deepmosaic.checkpoint"]

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from smalti.calling.config import CallingResources
from smalti.calling.decision_rule import POSTERIOR_RULE, CallingModel
from smalti.calling.genotype import genotype_shards
from smalti.calling.profile import Profile
from smalti.compat.deepmosaic.checkpoint import read_checkpoint
from smalti.compat.deepmosaic.decision_rule import DEEPMOSAIC_RULE
from smalti.core import limits
from smalti.core.errors import Source
from smalti.io.remote import get_file_name
from smalti.models.model_file import get_default_model_path, is_torch_file, read_model

DECISION_RULES = (POSTERIOR_RULE, DEEPMOSAIC_RULE)


def load_model(path: Source | None = None, encoding: str | None = None) -> CallingModel:
    """Load a Smalti model file or a DeepMosaic checkpoint; without `path`, load the default model.

    Args:
        encoding: Selects among the defaults: that of an input that is already encoded, or the
            `architecture` of the reads' platform.
    """
    if not path:
        return CallingModel(**vars(read_model(get_default_model_path(encoding))))
    limits.NETWORK_FILE_SIZE.check_file_size(path)
    model = read_checkpoint(path) if is_torch_file(path) else CallingModel(**vars(read_model(path)))
    return replace(model, file_name=get_file_name(path))


def genotype_with_recorded_rule(
    profile: Profile, scored_paths: Sequence[Source], resources: CallingResources, vcf_path: Source
) -> dict[str, Any]:
    """Run `genotype_shards` with whichever of `DECISION_RULES` the shards were scored for."""
    return genotype_shards(profile, scored_paths, resources, vcf_path, DECISION_RULES)
