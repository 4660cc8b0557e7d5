"""The example classifier behind Ray Serve's defaults."""

import intent_model
from ray import serve


@serve.deployment
class Classifier:
    def __init__(self):
        self.classify = intent_model.load()

    async def __call__(self, request):
        row = (await request.json())["inputs"][0]["data"]
        return {"outputs": [{"data": self.classify([row])[0].tolist()}]}


app = Classifier.bind()
