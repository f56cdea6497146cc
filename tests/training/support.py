"""Synthetic example sets, and a simulated sample."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from smalti.features.encoders import CONTRAST_ENCODER
from smalti.models.registry import create_classifier
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics, truth, write_truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.training.example_set import EXAMPLES_SCHEMA, ExampleSet

COMPACT_CLASSIFIER = create_classifier("compact")

_DEFAULT_COLUMNS = {
    "sample": "s",
    "individual": "s",
    "split": "",
    "chrom": "1",
    "pos": 1,
    "ref": "A",
    "alt": "C",
    "origin": "labelled",
    "depth": 50,
    "fraction": 0.1,
    "weight": 1.0,
    "stands_for": 0.0,
    "scorable": True,
    "passable": True,
    "tensor": b"",
}


def create_examples(labels, **columns):
    """Create examples with no tensors. Each of `columns` is an array, or one value for all rows."""
    arrays = {
        name: np.broadcast_to(np.array(values, object), len(labels)).tolist()
        for name, values in (_DEFAULT_COLUMNS | columns | {"label": labels}).items()
    }
    return ExampleSet(pa.table(arrays, EXAMPLES_SCHEMA), CONTRAST_ENCODER, Counter())


def simulate_donor(directory):
    """Simulate a sample at 60x with mosaics, and with enough oxidative damage to yield artifacts."""
    genome = make_genome(directory / "ref.fa", {"chr1": 90_000, "chr2": 60_000}, seed=1)
    individual = plant_mosaics(genome, draw_person(genome, seed=1), [0.1, 0.2] * 30, seed=1)
    simulate_reads(
        genome, individual, Library(depth=60, oxidation=0.01), directory / "donor.bam", "donor", seed=1
    )
    write_truth(genome, individual, "donor", directory / "truth.vcf.gz")
    variants = truth(genome, individual).to_pylist()
    return SimpleNamespace(
        reads=directory / "donor.bam",
        fasta=directory / "ref.fa",
        reference=genome.reference,
        truth_vcf=directory / "truth.vcf.gz",
        truth=variants,
        mosaics=[variant for variant in variants if variant["label"] == "mosaic"],
    )
