import asyncio
import signal

import numpy as np
import ray
from classifier import MODELS, PORT, Classifier
from ray import serve
from starlette.responses import Response

SETTINGS = {
    "ray_actor_options": {"num_cpus": 0},
    "max_ongoing_requests": 256,
    "logging_config": {"enable_access_log": False},
}


@serve.deployment(**SETTINGS)
class Member:
    def __init__(self, path):
        self._classifier = Classifier(path)

    async def __call__(self, content):
        return self._classifier.run(self._classifier.pixels(content))


@serve.deployment(**SETTINGS)
class Ensemble:
    def __init__(self, *members):
        self._members = members

    async def __call__(self, request):
        content = await request.body()
        answers = await asyncio.gather(*(member.remote(content) for member in self._members))
        return Response(np.mean(answers, axis=0).tobytes())


if __name__ == "__main__":
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=100 << 20)
    serve.start(http_options={"host": "127.0.0.1", "port": PORT}, logging_config=SETTINGS["logging_config"])
    members = [Member.options(name=f"member-{index}").bind(path) for index, path in enumerate(MODELS)]
    serve.run(Ensemble.bind(*members), route_prefix="/inference")
    signal.pause()
