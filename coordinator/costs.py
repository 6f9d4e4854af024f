"""What a round used, and the energy that this costs each stakeholder (Drainakis et al., section II-E)."""

from dataclasses import dataclass
from typing import Annotated

from edgenode.settings.toml import SettingsTable, between

STAKEHOLDERS = ("devices", "edge", "network", "cloud")
PowerFigure = Annotated[float, between(0, 1e9)]


class PowerSettings(SettingsTable, frozen=True):
    """[power]: the watts and the energy per bit from which a round's energy is estimated."""

    device_send_w: PowerFigure = 2.2
    device_receive_w: PowerFigure = 1.5
    device_train_w: PowerFigure = 2.0
    edge_train_w: PowerFigure = 50.0
    cloud_train_w: PowerFigure = 384.0
    cloud_aggregate_w: PowerFigure = 15.0
    # The paper prints no figure for the wired network, so these two are assumptions. The metro network
    # is a switch and a gateway; the backbone is two edge routers, three core routers and a switch.
    metro_nj_per_bit: PowerFigure = 40.0
    backbone_nj_per_bit: PowerFigure = 100.0


@dataclass
class ResourceUsage:
    """The bytes and seconds that a round used: measured in a real one, and modelled in a study."""

    # Between devices and edges, devices and the cloud, and edges and the cloud.
    device_edge_bytes: float = 0
    device_cloud_bytes: float = 0
    edge_cloud_bytes: float = 0
    device_send_s: float = 0
    device_receive_s: float = 0
    device_train_s: float = 0
    edge_train_s: float = 0
    cloud_train_s: float = 0
    cloud_aggregate_s: float = 0

    @property
    def bytes(self) -> int:
        return round(self.device_edge_bytes + self.device_cloud_bytes + self.edge_cloud_bytes)

    def energy_j(self, power: PowerSettings, scheme: str) -> dict[str, float]:
        # An access edge is at the base station, before the metro network. A regional one is after it.
        metro_bytes = self.device_cloud_bytes + (
            self.device_edge_bytes if scheme == "rel" else self.edge_cloud_bytes
        )
        backbone_bytes = self.device_cloud_bytes + self.edge_cloud_bytes
        joules = (
            self.device_send_s * power.device_send_w
            + self.device_receive_s * power.device_receive_w
            + self.device_train_s * power.device_train_w,
            self.edge_train_s * power.edge_train_w,
            8e-9 * (metro_bytes * power.metro_nj_per_bit + backbone_bytes * power.backbone_nj_per_bit),
            self.cloud_train_s * power.cloud_train_w + self.cloud_aggregate_s * power.cloud_aggregate_w,
        )
        return {name: round(value, 4) for name, value in zip(STAKEHOLDERS, joules, strict=True)}
