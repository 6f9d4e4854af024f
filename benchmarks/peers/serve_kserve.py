import kserve
from classifier import PORT, Classifier


class Model(kserve.Model):
    def __init__(self):
        super().__init__("local")
        self._classifier = Classifier()
        self.ready = True

    async def predict(self, request, headers=None):
        probabilities = self._classifier.run(request.inputs[0].as_numpy())
        output = kserve.InferOutput("probabilities", list(probabilities.shape), "FP32")
        output.set_data_from_numpy(probabilities, binary_data=True)
        return kserve.InferResponse(request.id, self.name, [output], use_binary_outputs=True)


if __name__ == "__main__":
    kserve.ModelServer(http_port=PORT + 1, grpc_port=PORT, enable_latency_logging=False).start([Model()])
