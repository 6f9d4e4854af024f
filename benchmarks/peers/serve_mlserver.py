import asyncio

import uvloop
from classifier import PORT, Classifier
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Model(MLModel):
    async def load(self):
        self._classifier = Classifier()
        return True

    async def predict(self, payload):
        probabilities = self._classifier.run(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output("probabilities", probabilities)]
        )


async def main():
    ports = {"grpc_port": PORT, "http_port": PORT + 1, "metrics_endpoint": None}
    server = MLServer(Settings(host="127.0.0.1", parallel_workers=0, debug=False, **ports))
    await server.start([ModelSettings(name="local", implementation="serve_mlserver.Model")])


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.run(main())
