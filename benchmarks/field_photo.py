"""The bytes and the time of a consensus photo among four nodes, each on a slow link."""

import io
import time

import numpy as np
from PIL import Image

from benchmarks.field_sites import Finding, add_sites, await_health, join, soundness
from edgenode.images.shrink import InputSpec, shrink
from tests.hosts.deployment import new_deployment
from tests.hosts.modem import LinkQuality
from tests.support import colour_model

MODEL_SIDE = 224
# Headers, votes and blocks come on top of the three copies. A fourth copy would make it 1.33 before any of those.
BYTES_MAX_RATIO = 1.25
ROUND_TRIPS_MAX = 5
_QUIET_S, _QUIET_BYTES, _QUIET_MAX_S = 2, 3000, 60


def measure(root, arguments):
    quality = LinkQuality(arguments.kbit, arguments.round_trip, arguments.loss)
    with new_deployment(root) as deployment:
        sites = add_sites(deployment, 4, arguments.nat)
        with deployment.network.slowed([site.host for site in sites], quality):
            for number, site in enumerate(sites):
                join(
                    deployment,
                    site,
                    colour_model(root / f"{site.name}.onnx", size=MODEL_SIDE, sharpness=5 + number),
                )
                site.start()
            leader = await_health(deployment, sites)[sites[0].name]["leader"]
            origins = {
                "the leader": deployment.machines[leader],
                "a follower": next(site for site in sites[::-1] if site.name != leader),
            }
            rng = np.random.default_rng(0)
            for role, origin in origins.items():
                client = deployment.start_client(origin)
                # So that no photo's time includes the client's start.
                client.ask("classify", mode="local", node=origin.name, timeout=60)
                for number in range(1, arguments.count + 1):
                    (path := root / "photo.jpg").write_bytes(_photo(rng))
                    work = f"Photo {number} from {origin.name}, {role}"
                    yield from _decide(work, client, origin, sites, path, quality)
                client.kill()
        yield soundness(deployment, sites)


def _photo(rng):
    """1080p, with detail that outlasts shrinking and a sensor's noise."""
    scene = Image.fromarray(rng.integers(40, 216, (135, 240, 3), np.uint8)).resize((1920, 1080))
    pixels = np.asarray(scene) + rng.integers(-8, 9, (1080, 1920, 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _decide(work, client, origin, sites, path, quality):
    needed = (len(sites) - 1) * len(shrink(path.read_bytes(), InputSpec(MODEL_SIDE).for_a_vote()))
    before = _once_quiet(sites)
    answer = client.ask("time_request", path=str(path), mode="consensus", node=origin.name)
    # A copy that is sent after the answer costs as much.
    sent = {name: count - before[name] for name, count in _once_quiet(sites).items()}
    own, other = sent.pop(origin.name), max(sent.values())
    bytes_max = BYTES_MAX_RATIO * needed / (1 - quality.loss_percent / 100)
    time_max_s = 8 * needed / (1000 * quality.kbit_s) + ROUND_TRIPS_MAX * quality.round_trip_s
    yield Finding(
        f"{work}: uplink",
        f"{own / 1000:.0f} kB, {own / needed:.2f}x the {needed / 1000:.0f} needed (busiest peer {other / 1000:.0f})",
        f"≤ {bytes_max / 1000:.0f} kB",
        max(own, other) <= bytes_max,
    )
    votes = len(answer["nodes"])
    yield Finding(f"{work}: votes", answer["error"] or str(votes), str(len(sites)), votes == len(sites))
    is_in_time = not answer["error"] and answer["seconds"] <= time_max_s
    yield Finding(f"{work}: time", f"{answer['seconds']:.1f} s", f"≤ {time_max_s:.1f} s", is_in_time)


def _once_quiet(sites):
    """The bytes that each has sent, when the links have drained."""
    deadline, earlier = time.monotonic() + _QUIET_MAX_S, None
    while True:
        counts = {site.name: site.host.wire_bytes() for site in sites}
        if time.monotonic() > deadline or (
            earlier and all(sum(count.since(earlier[name])) < _QUIET_BYTES for name, count in counts.items())
        ):
            return {name: count.sent for name, count in counts.items()}
        earlier = counts
        time.sleep(_QUIET_S)
