"""Flower's side of rounds.py, which runs this with the Python of Flower's own environment.

    rounds_flower.py server|INDEX ADDRESS LEARNERS ROUNDS [TRAINING_JSON]

It uses Flower's legacy gRPC server, its faster one, with FedAvg and no TLS.
"""

import json
import site
import sys
from pathlib import Path

import flwr
import numpy as np

_SHAPES = ((512, 3072), (512,), (10, 512), (10,))


class Idle(flwr.client.NumPyClient):
    def first_weights(self):
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, np.float32) for shape in _SHAPES]

    def fit(self, parameters, config):
        return parameters, 100, {}

    def score(self, parameters):
        return None


class Training(flwr.client.NumPyClient):
    """Borrows edgenode's training step, data and seeds, so that only the rounds differ."""

    def __init__(self, role, setup):
        site.addsitedir(setup["packages"])
        from coordinator.initial_model import initial_model
        from coordinator.job import read_job
        from edgenode.learning.samples import Samples

        self._name, self._job = f"node-{role}", read_job(Path(setup["job"]))
        self._model = initial_model(self._job.model, setup["classes"], self._job.seed)
        data = self._job.held_out if role == "server" else Path(setup["shares"][int(role)])
        self._samples = Samples.read(data, self._model.spec)

    def first_weights(self):
        return list(self._model.weights().arrays.values())

    def fit(self, parameters, config):
        from coordinator.rounds import training_seed

        job, weights = self._job, self._weights(parameters)
        samples = self._samples.for_round(config["round"], job.rounds.images_per_round)
        seed = training_seed(job.seed, config["round"], self._name)
        update = self._model.train(weights, samples, job.training, seed)
        return list(weights.after(update).arrays.values()), len(samples), {}

    def score(self, parameters):
        return self._model.accuracy(self._weights(parameters), self._samples)

    def _weights(self, parameters):
        from edgenode.learning.weights import ModelWeights

        return ModelWeights(*parameters[:3], parameters[3].astype(np.int64))


def main():
    role, address, learners, rounds, *setup = sys.argv[1:]
    work = Training(role, json.loads(setup[0])) if setup else Idle()
    if role != "server":
        flwr.client.start_client(server_address=address, client=work.to_client(), insecure=True)
        return

    def report(number, parameters, config):
        if number:
            accuracy = work.score(parameters)
            print(f"Round {number}:", "" if accuracy is None else f"{accuracy:.2%} right", flush=True)

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=int(learners),
        min_available_clients=int(learners),
        initial_parameters=flwr.common.ndarrays_to_parameters(work.first_weights()),
        on_fit_config_fn=lambda number: {"round": number},
        evaluate_fn=report,
    )
    flwr.server.start_server(
        server_address=address, config=flwr.server.ServerConfig(int(rounds)), strategy=strategy
    )


if __name__ == "__main__":
    main()
