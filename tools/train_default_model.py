"""Train the default model, with the trainer that `smalti-mosaic train` runs. The simulator needs bwa."""

import argparse
import logging
from pathlib import Path

from smalti.models.model_file import DEFAULT_MODEL_PATH, save_model
from smalti.models.registry import DEFAULT_ARCHITECTURE, create_classifier
from smalti.training.corpus import read_corpus, write_corpus
from smalti.training.default_model import train_default_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the public reads listed in docs/credits.md")
    parser.add_argument(
        "work_directory",
        type=Path,
        help="for the simulated reads, the examples, and the fold models of benchmarks/accuracy.py",
    )
    parser.add_argument("--out", type=Path, default=DEFAULT_MODEL_PATH, help="the output model file")
    parser.add_argument("--jobs", type=int, default=2, help="the number of processes that make the examples")
    parser.add_argument("--reuse-examples", action="store_true", help="train on those of the previous run")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    if not arguments.reuse_examples:
        write_corpus(arguments.data_directory, arguments.work_directory, arguments.jobs)
    classifier = create_classifier(DEFAULT_ARCHITECTURE)
    corpus = read_corpus(arguments.work_directory, classifier.encoder)
    default_model, fold_models = train_default_model(corpus, classifier)
    for fold, model in fold_models.items():
        save_model(model, arguments.work_directory / f"fold-{fold}.safetensors")
    save_model(default_model, arguments.out)


if __name__ == "__main__":
    main()
