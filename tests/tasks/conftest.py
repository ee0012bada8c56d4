import pytest

from tercet.cli.composition import compose_config, typed
from tercet.training.plan import Plan


@pytest.fixture(scope="session")
def plan_of():
    return lambda *overrides: Plan.make(typed(compose_config(list(overrides))))
