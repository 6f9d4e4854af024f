import pytest

from tests.hosts import network
from tests.hosts.site import new_site


@pytest.fixture
def namespaces():
    if reason := network.unavailable():
        pytest.skip(reason)


@pytest.fixture
def site(namespaces, tmp_path):
    with new_site(tmp_path) as site:
        yield site
        assert site.tracebacks() == []
