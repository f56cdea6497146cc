"""Reading a DeepMosaic checkpoint as a model."""

from smalti.calling.decision_rule import CallingModel
from smalti.compat.deepmosaic.decision_rule import DEEPMOSAIC_RULE, MOSAIC_LOG_ODDS_THRESHOLD
from smalti.core.errors import InputError, Source
from smalti.models.checkpoints import count_outputs, identify_architecture, read_state_dict
from smalti.models.model_file import check_weights_finite
from smalti.models.registry import create_classifier


def read_checkpoint(path: Source) -> CallingModel:
    """Read a checkpoint, identifying its architecture by its layers."""
    weights = read_state_dict(path)
    classifier = create_classifier(identify_architecture(path, weights))
    output_count = count_outputs(weights)
    if output_count != classifier.output_count:
        message = f"expected {classifier.output_count} outputs in its last layer, found {output_count}"
        raise InputError(path, f"is not a DeepMosaic checkpoint: {message}")
    check_weights_finite(path, weights)
    return CallingModel(
        classifier,
        weights,
        threshold=MOSAIC_LOG_ODDS_THRESHOLD,
        slope=1.0,
        provenance={},
        decision_rule=DEEPMOSAIC_RULE,
    )
