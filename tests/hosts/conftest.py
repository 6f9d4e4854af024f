import pytest

from tests.hosts import network
from tests.hosts.deployment import new_deployment


@pytest.fixture
def namespaces():
    if reason := network.unavailable():
        pytest.skip(reason)


@pytest.fixture
def deployment(namespaces, tmp_path):
    with new_deployment(tmp_path) as deployment:
        yield deployment
        assert deployment.tracebacks() == []
