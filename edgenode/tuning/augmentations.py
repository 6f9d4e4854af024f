"""Greedy Policy Search on the cluster: views are made here, and each node's own model scores them."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np

from edgenode.fusion.fitting import policy_search
from edgenode.fusion.weights import Float32s
from edgenode.images.augment import CANDIDATE_POLICIES, Augmentation, augment
from edgenode.images.preprocess import Geometry, Pixels
from edgenode.progress import Progress
from edgenode.tuning.collect import CollectedOutputs, Collector

_CHUNK_VIEWS = 512


def search(
    collector: Collector, collected: CollectedOutputs, progress: Progress
) -> dict[str, tuple[Augmentation, ...]]:
    """The best policies for each model, by digest. Nodes with the same model share one search."""
    outputs = collected.outputs
    count = policy_search.images_needed(outputs.image_count)
    sample = np.random.default_rng(0).permutation(outputs.image_count)[:count]
    targets = outputs.targets[sample]
    rows = {node.model: row for row, node in enumerate(outputs.nodes)}
    total = len(rows) * policy_search.views_needed(len(CANDIDATE_POLICIES), count)
    done, lock, abandoned = 0, threading.Lock(), threading.Event()

    def search_one(row: int) -> tuple[Augmentation, ...]:
        geometry = collector.geometries[row]

        def score_views(candidates: Sequence[int], images: range) -> Float32s:
            nonlocal done
            policies = [CANDIDATE_POLICIES[candidate] for candidate in candidates]
            likelihoods = np.zeros((len(images), len(policies)), np.float32)
            step = max(1, _CHUNK_VIEWS // len(policies))
            for start in range(0, len(images), step):
                if abandoned.is_set():
                    break
                chunk = images[start : start + step]
                pictures = (collected.data.pixels(int(sample[image]), geometry) for image in chunk)
                views = (view for each in pictures for view in uncropped(augment(each, policies), geometry))
                answers = collector.run(outputs.names[row], views).reshape(len(chunk), len(policies), -1)
                likelihoods[start : start + step] = answers[np.arange(len(chunk)), :, targets[chunk]]
                with lock:
                    done += len(chunk) * len(policies)
                    progress("Searching for augmentations", done, total)
            return likelihoods.T

        chosen = policy_search.search(
            score_views, len(CANDIDATE_POLICIES), outputs.answers[row, sample, targets]
        )
        return tuple(CANDIDATE_POLICIES[candidate] for candidate in chosen)

    with ThreadPoolExecutor(len(rows)) as pool:
        searches = {pool.submit(search_one, row): model for model, row in rows.items()}
        try:
            return {searches[finished]: finished.result() for finished in as_completed(searches)}
        finally:
            # After a lost node or Ctrl-C, the other searches must not run on for minutes.
            abandoned.set()


def uncropped(views: Pixels, geometry: Geometry) -> Pixels:
    """With the border that the node will crop off again, so that its model sees exactly these views."""
    borders = []
    for side in (geometry.height, geometry.width):
        extra = int(side / geometry.crop_fraction) - side if geometry.resize == "crop" else 0
        borders.append((round(extra / 2), extra - round(extra / 2)))
    return np.pad(views, ((0, 0), *borders, (0, 0)), "edge") if any(map(any, borders)) else views
