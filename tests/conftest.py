import pytest
from hypothesis import HealthCheck, settings

from tests import oracles

# No deadline and no speed check: the first example may have to compile a kernel.
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    return oracles.require_shared()
