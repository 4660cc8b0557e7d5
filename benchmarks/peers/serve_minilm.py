"""sentence-transformers behind plain Ray Serve, with `@serve.batch`."""

import asyncio
import os

from ray import serve


@serve.deployment(max_ongoing_requests=1024, logging_config={"enable_access_log": False})
class Encoder:
    def __init__(self):
        import torch
        from sentence_transformers import SentenceTransformer

        torch.set_num_threads(len(os.sched_getaffinity(0)))  # Ray would give it one
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")

    @serve.batch(max_batch_size=64, batch_wait_timeout_s=0.005)
    async def embed(self, texts):
        vectors = await asyncio.to_thread(self.model.encode, texts, show_progress_bar=False)
        return vectors.tolist()

    async def __call__(self, request):
        return {"data": [{"embedding": await self.embed((await request.json())["input"])}]}


app = Encoder.bind()
