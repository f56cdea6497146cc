import os
from pathlib import Path

import pytest
from hypothesis import settings

REPOSITORY_ROOT = Path(__file__).parent.parent

# Kernels compile inside the first example, so a deadline would only measure numba.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of public human data, which is not part of the repository."""
    directory = Path(os.environ.get("SMALTI_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no real data at {directory}; set SMALTI_DATA")
    return directory
