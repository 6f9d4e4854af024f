"""One link to a scripted peer. The test moves its clock and calls its ticks."""

import asyncio
from types import SimpleNamespace

import pytest

from edgenode.cluster import rpc
from edgenode.cluster.peer_link import PeerLink
from edgenode.wire import peer_pb2 as wire
from tests.clock import Clock
from tests.scripted_nodes import scripted_nodes
from tests.voting.cluster import until

HEARTBEAT = wire.Answers(profile={"model_digest": b"model"})


@pytest.fixture
def run(tmp_path):
    """Runs `test(rig)` with a link that has been given `address`, or else the peer's true one."""
    with scripted_nodes(tmp_path) as (folder, (own, peer)):
        known = folder.read_cluster()

        async def scenario(test, address):
            clock, changes, answers = Clock(), [], []
            link = PeerLink(
                known.membership.by_name[peer.name],
                address or known.addresses[peer.name],
                own.folder.identity("node"),
                wire.Introduction(protocol=rpc.PROTOCOL),
                lambda link: changes.append(link.up),
                lambda told: None,
                clock,
            )

            async def receive():
                return await asyncio.to_thread(peer.receive)

            async def send(message):
                await asyncio.to_thread(peer.send, message)

            async def come_up():
                assert (await receive()).introduction.protocol == rpc.PROTOCOL
                await send(HEARTBEAT)
                await until(lambda: link.up)

            async def ask(ask_id, timeout_s=60):
                message = wire.Asks(asks=[wire.Ask(id=ask_id, images=[b"image"])]).SerializeToString()
                assert link.ask(ask_id, message, clock() + timeout_s, answers.append)
                while ask_id not in [each.id for each in (await receive()).asks]:
                    pass

            def tick(count):
                for _ in range(count):
                    link.tick()

            try:
                await test(SimpleNamespace(**locals()))
            finally:
                await link.close()

        yield lambda test, address=None: asyncio.run(scenario(test, address))


def test_a_link_is_up_from_the_first_heartbeat_and_times_its_answers(run):
    async def test(rig):
        assert not rig.link.ask(1, b"", rig.clock() + 1, rig.answers.append)
        await rig.come_up()
        await rig.ask(2)
        rig.clock.now += 0.4
        await rig.send(wire.Answers(answers=[{"id": 9}, {"id": 2}, {"id": 2}]))
        await until(lambda: rig.answers)
        assert [each.id for each in rig.answers] == [2]
        assert rig.changes == [True] and rig.link.latency_s == pytest.approx(0.1)

    run(test)


@pytest.mark.parametrize(("is_asked", "ticks"), [(True, 5), (False, 12)], ids=["asked", "idle"])
def test_a_silent_peer_is_given_up_sooner_when_it_was_asked_and_is_dialled_again(run, is_asked, ticks):
    async def test(rig):
        await rig.come_up()
        if is_asked:
            await rig.ask(1)
        rig.tick(ticks)
        assert not rig.link.error
        rig.tick(1)
        await until(lambda: not rig.link.up)
        assert "silent" in rig.link.error and rig.answers == [None] * is_asked
        await rig.come_up()
        assert rig.changes == [True, False, True]

    run(test)


def test_a_node_that_was_itself_frozen_ends_its_late_asks_but_does_not_blame_the_peer(run):
    async def test(rig):
        await rig.come_up()
        await rig.ask(1, timeout_s=5)
        await rig.ask(2, timeout_s=5000)
        rig.clock.now += 3600
        rig.tick(1)
        assert rig.answers == [None] and rig.link.up and not rig.link.error

    run(test)


def test_an_address_that_shows_another_certificate_is_not_taken_for_the_peers(run):
    async def test(rig):
        rig.link.suggest(rig.known.addresses["node-0"])
        await until(lambda: rig.link.error)
        assert not rig.link.up and not rig.own.has_received()
        rig.link.suggest(rig.known.addresses["node-1"])
        await rig.come_up()
        assert rig.link.address == rig.known.addresses["node-1"]

    run(test, address="127.0.0.1:9")
