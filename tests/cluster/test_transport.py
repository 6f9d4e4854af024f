"""What gRPC's defaults would break. The tests share one wait, so they belong in this order."""

import socket
import time

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from edgenode.cluster import transport
from edgenode.cluster.folder import Folder

# By default, a server hangs up at the fourth ping, and this many attempts to connect take over a minute.
FOUR_PINGS_S = 22
ATTEMPTS = 15


def open_channel(folder, address=None):
    cluster = Folder(folder).read_cluster()
    node, identity = cluster.membership.nodes[0], Folder(folder).identity("client")
    return transport.open_channel(address or cluster.addresses[node.name], node, identity)


@pytest.fixture(scope="module")
def idle_call(four_nodes):
    with open_channel(four_nodes) as channel:
        call = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        next(call)
        yield call, time.monotonic()


@pytest.mark.timeout(50, func_only=True)
def test_a_channel_never_gives_up_on_a_node_that_is_away(four_nodes, idle_call):
    with (
        socket.create_server(("127.0.0.1", 0)) as away,
        open_channel(four_nodes, f"127.0.0.1:{away.getsockname()[1]}") as channel,
    ):
        waiting = health_pb2_grpc.HealthStub(channel).Check.future(
            health_pb2.HealthCheckRequest(), wait_for_ready=True
        )
        for _ in range(ATTEMPTS):
            away.accept()[0].close()
        assert waiting.cancel()


def test_the_pings_on_an_idle_call_are_not_too_many(idle_call):
    call, opened = idle_call
    time.sleep(max(0, opened + FOUR_PINGS_S - time.monotonic()))
    assert call.is_active(), call.details()
