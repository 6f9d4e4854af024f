"""edgenode beside MLServer, KServe, mosec, Ray Serve and a bare gRPC stream, in one run on one machine.

    python -m benchmarks.compare [--models A.onnx ... --images DATA.npz] [--photos FOLDER --resnet FLOAT INT8]

docs/speed.md gives the method. Linux only.
"""

import argparse
import json
import os
import re
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import environments, load, photos, ratios, systems
from edgenode import builtin

CHECKED_IMAGES = 200
# A whole period of the slowest heartbeat.
IDLE_S = 8


def small_model_systems(models):
    one, four = models[:1], models[:4]
    many = [models[index % len(models)] for index in range(16)]
    return {
        "edgenode": partial(systems.nodes, one),
        "edgenode, tritonclient": partial(systems.nodes, one, through_triton=True),
        "bare stream": partial(systems.bare_stream, one),
        "MLServer": partial(systems.mlserver, one),
        "KServe": partial(systems.kserve, one),
        "mosec": partial(systems.mosec, one),
        "mosec, batched": partial(systems.mosec, one, batch=16),
        "edgenode, 4-node ensemble": partial(systems.nodes, four, "ensemble"),
        "bare stream, 4-node ensemble": partial(systems.bare_stream, four),
        "Ray Serve, 4-model ensemble": partial(systems.ray_serve, four),
        **{
            f"edgenode, {n}-node consensus": partial(systems.nodes, many[:n], "consensus") for n in (4, 7, 16)
        },
    }


def measure(start, images, seconds, checked, idle_s):
    figures = {}
    with start() as running:
        if running.ask:
            figures["first answer s"] = load.first_answer_s(running.ask, images[0], running.started)
        answers = load.answers(running.connect, images[:checked])
        if running.ask:
            figures["p50 ms"] = load.p50_ms(running.ask, images, seconds / 2)
        figures["async p50 ms"] = load.async_p50_ms(running.connect, images, seconds / 2)
        figures["per second"] = load.per_second(running.connect, images, seconds)
        figures["memory MB"] = load.memory_mb(running.pids)
        if idle_s:
            time.sleep(0.3)
            busy_s = load.cpu_seconds(running.pids)
            time.sleep(idle_s)
            figures["idle CPU %"] = (
                100 * (load.cpu_seconds(running.pids) - busy_s) / idle_s / len(running.pids)
            )
    return figures, answers


def compare_small(arguments):
    images = list(np.load(arguments.images)["images"][:2000])
    images = [image if image.ndim == 3 else np.dstack([image] * 3) for image in images]
    samples, expected = defaultdict(lambda: defaultdict(list)), {}
    chosen = {
        name: start
        for name, start in small_model_systems(arguments.models).items()
        if re.search(arguments.only, name)
    }
    # The systems take turns, so that a slow minute of the machine falls on all alike.
    for turn in range(arguments.rounds):
        for name, start in chosen.items():
            figures, answers = measure(
                start,
                images,
                arguments.seconds,
                10 if "consensus" in name else CHECKED_IMAGES,
                IDLE_S if "16-node" in name else 0,
            )
            for figure, value in figures.items():
                samples[name][figure].append(value)
            if "consensus" not in name:
                agreement = np.mean(np.equal(answers, expected.setdefault("ensemble" in name, answers)))
                assert agreement >= 0.995, f"{name} gives other answers than the rest: {agreement:.1%} agree"
            print(
                f"round {turn + 1}: {name}",
                {key: round(value, 3) for key, value in figures.items()},
                flush=True,
            )
    return {
        name: {figure: statistics.median(values) for figure, values in each.items()}
        for name, each in samples.items()
    }


def compare_photos(arguments):
    floating, quantized = ([path] for path in arguments.resnet)
    cores = len(os.sched_getaffinity(0))
    peer = partial(systems.mosec, floating, workers=cores)
    contenders = {
        "edgenode, float": partial(systems.nodes, floating),
        "edgenode, int8": partial(systems.nodes, quantized),
        "mosec, float": partial(peer, photos="full"),
        "mosec, float, draft decoding": partial(peer, photos="draft"),
    }
    inputs = {
        "1080p": photos.enlarged(arguments.photos, (1920, 1080), 12),
        "12 MP": photos.enlarged(arguments.photos, (4000, 3000), 12),
    }
    results, expected = defaultdict(dict), {}
    for name, start in contenders.items():
        with start() as running:
            load.first_answer_s(running.ask, inputs["1080p"][0], running.started)
            for size, files in inputs.items():
                answers = load.answers(running.connect, files)
                agreement = np.mean(np.equal(answers, expected.setdefault(size, answers)))
                assert agreement >= 0.6, f"{name} gives other answers than the rest: {agreement:.1%} agree"
                rates = [
                    load.per_second(running.connect, files, arguments.seconds, 4 * cores)
                    for _ in range(arguments.rounds)
                ]
                results[name][size] = statistics.median(rates)
    return results


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--models", nargs="+", type=lambda text: Path(text).resolve(), default=builtin.model_paths()
    )
    parser.add_argument(
        "--images", type=Path, default=builtin.SAMPLES, help="an .npz of images of the models' size"
    )
    parser.add_argument("--photos", type=Path, help="a folder of photos, which are enlarged")
    parser.add_argument(
        "--resnet", nargs=2, type=lambda text: Path(text).resolve(), metavar=("FLOAT", "INT8")
    )
    parser.add_argument(
        "--only", default="", help="only the small-model systems whose name matches this pattern"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    environments.install_peers(["mlserver", "kserve", "mosec", "ray"])
    install_bytes = environments.install_edgenode()
    environments.isolate()
    results = {"small": compare_small(arguments), "install MB": install_bytes / 1e6}
    if arguments.photos and arguments.resnet:
        results["photos"] = compare_photos(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "figures.json").write_text(json.dumps(results, indent=2))
    ratios.report(results, arguments.out / "ratios.svg")


if __name__ == "__main__":
    main()
