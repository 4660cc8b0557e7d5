import json
import shlex

import pytest

from tests.fixtures.isolation import REPOSITORY


@pytest.fixture(scope="module")
def answers(cluster):
    """The answer to each of the README's requests, by model."""
    found = {}
    for line in (REPOSITORY / "README.md").read_text().splitlines():
        if line.startswith("curl localhost:8000/"):
            _, url, _, body = shlex.split(line)
            # As curl sends it.
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            path = url.removeprefix("localhost:8000")
            response = cluster.http.post(path, content=body, headers=headers)
            assert response.status_code == 200, response.text
            found[json.loads(body)["model"]] = response.json()
    return found


def test_jax_completes_the_prompt(answers):
    assert "capital" in answers["gpt2"]["choices"][0]["text"]


def test_mxnet_classifies_the_question(answers):
    assert answers["intent"]["results"][0][0]["label"] == "card_arrival"


def test_tensorflow_ranks_the_paraphrase_first(answers):
    paraphrase, unrelated = answers["use"]["scores"]
    assert paraphrase > 0.7 > 0.4 > unrelated
