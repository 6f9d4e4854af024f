import os

import numpy as np
from classifier import Classifier
from mosec import Server, Worker

BATCH = int(os.environ["BENCH_BATCH"])


class Inference(Worker):
    def __init__(self):
        super().__init__()
        self._classifier = Classifier()

    def deserialize(self, data):
        return self._classifier.pixels(data)

    def serialize(self, data):
        return data.tobytes()

    def forward(self, data):
        return self._classifier.run(data) if BATCH == 1 else list(self._classifier.run(np.concatenate(data)))


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        Inference, num=int(os.environ["BENCH_WORKERS"]), max_batch_size=BATCH, max_wait_time=1
    )
    server.run()
