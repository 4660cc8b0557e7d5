from tests.fixtures.server_timing import STAGES, entries_of


def test_a_known_question_gets_an_intent_and_an_answer_and_no_draft(cluster):
    response = cluster.http.post("/v1/pipelines/support", json={"question": "I lost my card"})
    outputs = response.json()
    assert outputs["intent"] == "lost_or_stolen_card"
    assert outputs["answer"] == "You can freeze a lost or stolen card in the app."
    assert outputs["draft"] is None
    assert entries_of(response).keys() == {"intent", "ranking", *STAGES, "total"}


def test_gpt2_drafts_when_the_classifier_is_unsure(handle):
    inputs = {"question": "Do penguins sing?", "answers": ["Birds sing.", "Rates rose."]}
    outputs = handle.pipeline.remote("support", inputs).result()
    assert outputs["confidence"] < 0.5
    assert outputs["answer"] == "Birds sing."
    assert outputs["draft"].strip()
