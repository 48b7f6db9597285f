import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Daemon
from tests.support.processes import Shell

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
async def daemon(tmp_path, nursery):
    return await Daemon(nursery, tmp_path / "data").start()


@pytest.fixture
def shell(tmp_path):
    """Its data folder is that of the `daemon` fixture, if the test uses that too."""
    shell = Shell(tmp_path / "data")
    yield shell
    shell.clean_up()
