import re
from pathlib import Path

import httpx
import pytest
from tritonclient.utils import InferenceServerException

from tests.fixtures.triton import Triton


def test_http_needs_the_key_but_its_probes_do_not(cluster):
    with httpx.Client(base_url=cluster.url, trust_env=False) as stranger:
        for path in ("/v1/models", "/v1/status", "/metrics", "/openapi.json"):
            assert stranger.get(path).status_code == 401
            assert stranger.get(path, headers={"X-API-Key": "a-wrong-key"}).status_code == 401
            assert cluster.http.get(path).status_code == 200
        assert stranger.get("/healthz").status_code == 200
    logs = cluster.log + Path(re.search("Its log is (.*)", cluster.log)[1]).read_text()
    assert cluster.key not in logs
    assert "a-wrong-key" not in logs


def test_grpc_needs_the_key_but_its_probes_do_not(cluster):
    client = Triton(cluster, "grpc").client
    assert client.is_server_live()
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        client.get_model_metadata("intent")
    headers = {"authorization": f"Bearer {cluster.key}"}
    assert client.get_model_metadata("intent", headers=headers).name == "intent"
