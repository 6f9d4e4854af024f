"""A node's Prometheus metrics."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from edgenode import __version__
from edgenode.cluster.state import ClusterState
from edgenode.node.services.classify import LATENCY_BOUNDS_S, ClassifyService
from edgenode.problems import Problems
from edgenode.serving.host import ModelHost
from edgenode.voting.voter import Voter


class NodeCollector(Collector):
    """Reads the metrics off the node's own counts at each scrape, so requests pay nothing for them."""

    def __init__(
        self,
        cluster: ClusterState,
        host: ModelHost,
        classify: ClassifyService,
        voter: Voter,
        problems: Problems,
    ) -> None:
        self._cluster, self._host, self._classify, self._voter = cluster, host, classify, voter
        self._problems = problems

    def collect(self) -> Iterator[Metric]:
        yield from self._state()
        yield from self._requests()
        yield from self._consensus()

    def _state(self) -> Iterator[Metric]:
        cluster, host = self._cluster, self._host
        served, links = host.served, cluster.peers.links
        facts = {"node": cluster.name, "cluster": cluster.membership.cluster_name, "version": __version__}
        if served:
            model = served.model
            facts |= {
                "model": model.card.name,
                "model_sha256": model.digest.hex(),
                "provider": model.provider,
            }
            yield _gauge(
                "model_image_seconds", "Recent time to decode and run one image.", served.seconds_per_image
            )
        info = GaugeMetricFamily("edgenode_node_info", "The node and its model.", labels=list(facts))
        info.add_metric(list(facts.values()), 1)
        yield info
        yield _gauge("model_loaded", "Whether the node has a model to serve.", served is not None)
        yield CounterMetricFamily(
            "edgenode_model_images", "Images that the model has run, for any node.", host.batcher.images_run
        )
        yield _gauge("queued_images", "Images accepted and not yet answered.", host.quota.images)
        yield _gauge("epoch", "The membership list in force.", cluster.membership.epoch)
        yield _gauge("problems", "Problems that `edgenode status` reports.", len(self._problems.current()))
        up = {name: link.up for name, link in links.items()}
        yield _by(GaugeMetricFamily, "peer_up", "Whether the link to a peer works.", "peer", up)
        relayed = {name: bool(link.relay) for name, link in links.items()}
        yield _by(
            GaugeMetricFamily, "peer_relayed", "Whether it passes through another node.", "peer", relayed
        )
        traffic = cluster.peers.traffic.this_month()
        yield _gauge("month_traffic_bytes", "To and from the cluster's other devices, this month.", traffic)
        discarded = {name: link.discarded for name, link in links.items()}
        yield _by(CounterMetricFamily, "peer_discarded_answers", "Malformed answers.", "peer", discarded)

    def _requests(self) -> Iterator[Metric]:
        counters = self._classify.counters
        asked = {mode: each.images for mode, each in counters.items()}
        failed = {mode: each.failed for mode, each in counters.items()}
        yield _by(CounterMetricFamily, "images", "Images asked of this node as their origin.", "mode", asked)
        yield _by(CounterMetricFamily, "failed_images", "Those of them that got no answer.", "mode", failed)
        latency = HistogramMetricFamily(
            "edgenode_latency_seconds", "From an image's arrival to its answer.", labels=["mode"]
        )
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        for mode, each in counters.items():
            latency.add_metric([mode], list(zip(bounds, accumulate(each.buckets), strict=True)), each.seconds)
        yield latency

    def _consensus(self) -> Iterator[Metric]:
        voter = self._voter.status()
        yield _gauge("consensus_height", "The last decided block.", voter.height)
        yield _gauge("consensus_voting", "Whether the node votes.", voter.voting)
        yield _gauge("consensus_leader", "Whether the node leads.", voter.leader == self._cluster.name)
        yield _gauge(
            "consensus_double_signings", "Proofs held of conflicting signatures.", len(voter.evidence)
        )
        yield _by(
            GaugeMetricFamily,
            "consensus_standing",
            "From 0 to 1, by the robust rule.",
            "voter",
            voter.standing,
        )
        yield _by(
            CounterMetricFamily, "consensus_rejected_messages", "Messages rejected.", "reason", voter.rejected
        )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"edgenode_{name}", meaning, float(value))


def _by(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"edgenode_{name}", meaning, labels=[label])
    for key in sorted(values):
        family.add_metric([key], float(values[key]))
    return family
