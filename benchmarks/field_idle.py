"""An idle node's traffic a month among four and among seven, and how soon a request gives up on a dead peer."""

import contextlib
import time

from PIL import Image

from benchmarks.field_sites import Finding, add_sites, await_health, join, soundness
from tests.fleet.support import photo
from tests.hosts.deployment import new_deployment
from tests.support import flat
from tests.watch.support import GREEN

SIZES = (4, 7)
MONTH_S, MONTH_MAX_MB = 30 * 86_400, 250
GIVE_UP_MAX_S = 3
_FRAME_EVERY_S = 60


def measure(root, arguments):
    with contextlib.ExitStack() as stack:
        clusters = []
        for size in SIZES:
            (folder := root / f"among-{size}").mkdir()
            deployment = stack.enter_context(new_deployment(folder))
            clusters.append((deployment, _form(deployment, size, arguments)))
        everyone = [site for _, sites in clusters for site in sites]
        cameras = everyone if arguments.camera else []
        _pass_time(arguments.settle, cameras)
        started, before = time.monotonic(), {site: site.host.wire_bytes() for site in everyone}
        _pass_time(60 * arguments.minutes, cameras)
        scale = MONTH_S / (time.monotonic() - started) / 1e6
        monthly_mb = {site: scale * sum(site.host.wire_bytes().since(before[site])) for site in everyone}
        for deployment, sites in clusters:
            *others, most = sorted(sites, key=monthly_mb.get)
            rest = ", ".join(f"{monthly_mb[site]:,.0f}" for site in others[::-1])
            yield Finding(
                f"The busiest of {len(sites)} nodes in 30 days, both ways",
                f"{monthly_mb[most]:,.0f} MB at {most.name} (others {rest})",
                f"≤ {MONTH_MAX_MB} MB",
                monthly_mb[most] <= MONTH_MAX_MB,
            )
            yield _give_up(deployment, sites)
            yield soundness(deployment, sites)


def _form(deployment, size, arguments):
    sites = add_sites(deployment, size, arguments.nat)
    for site in sites:
        join(deployment, site, deployment.new_model())
        site.start()
    await_health(deployment, sites)
    for site in sites if arguments.camera else ():
        (inbox := site.disk / "inbox").mkdir()
        deployment.laptop.edgenode(
            "camera", "add", site.name, inbox, "--node", site.name, "--alert-on", "red"
        )
    return sites


def _pass_time(seconds, cameras):
    deadline = time.monotonic() + seconds
    while (left_s := deadline - time.monotonic()) > 0:
        for site in cameras:
            (site.disk / "inbox" / f"{time.time_ns()}.jpg").write_bytes(photo(GREEN))
        time.sleep(min(left_s, _FRAME_EVERY_S))


def _give_up(deployment, sites):
    """The peer's power goes just before it is needed, so its last sign of life is as fresh as it can be."""
    *_, origin, dead = sites
    Image.fromarray(flat(GREEN)).save(path := deployment.root / "green.png")
    client = deployment.start_client(origin)
    client.ask("classify", mode="local", node=origin.name, timeout=60)
    rest = [machine.host for machine in deployment.machines.values() if machine is not dead]
    with deployment.network.cut([dead.host], rest):
        answer = client.ask("time_request", path=str(path), mode="ensemble", node=origin.name)
    client.kill()
    outcome = answer["error"] or f"without {', '.join(answer['missing']) or 'nobody'}"
    return Finding(
        f"An ensemble of {len(sites)} answers with {dead.name} cut off",
        f"{answer['seconds']:.2f} s, {outcome}",
        f"≤ {GIVE_UP_MAX_S} s",
        answer["missing"] == [dead.name] and answer["seconds"] <= GIVE_UP_MAX_S,
    )
