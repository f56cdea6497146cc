"""Train the bundled networks for long reads, with the trainer of `smalti-mosaic train`. It needs minimap2."""

import argparse
import logging
from pathlib import Path

from smalti.alignment.platforms import HIFI, ONT
from smalti.models.model_file import get_default_model_path, save_model
from smalti.training.long_read_models import build_long_read_corpus, train_long_read_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the public reads listed in docs/credits.md")
    parser.add_argument("work_directory", type=Path, help="for the simulated reads, which a later run reuses")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    for platform in (HIFI, ONT):
        corpus = build_long_read_corpus(platform, arguments.data_directory, arguments.work_directory)
        save_model(train_long_read_model(platform, corpus), get_default_model_path(platform.architecture))


if __name__ == "__main__":
    main()
