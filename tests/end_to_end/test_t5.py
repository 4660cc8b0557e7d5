import pytest

GERMAN = "translate English to German: The house is wonderful."


@pytest.mark.parametrize("beams", [1, 4])
def test_the_request_that_wakes_t5_is_answered(cluster, beams):
    options = {"temperature": 0, "num_beams": beams}
    answer = cluster.post("/v1/completions", model="t5", prompt=GERMAN, **options)
    assert answer["choices"][0]["text"] == "Das Haus ist wunderbar."


def test_the_right_translation_scores_best(cluster):
    targets = ["Das Haus ist wunderbar.", "Der Hund ist laut."]
    right, wrong = cluster.post("/v1/score", model="t5", inputs=[GERMAN] * 2, targets=targets)[
        "scores"
    ]
    assert right > -2 > wrong
