"""Tensors and Image."""

import json

import pytest
from playwright.sync_api import expect

from modelyard.core.status import ModelStatus
from tests.console.cluster import look, open_paused
from tests.console.models import best_labels
from tests.fixtures import images
from tests.fixtures.browser import HOSTILE, open_route, playground, run, run_curl
from tests.fixtures.public_data import public_data

SUM = 3 * 48 * 48


def answer(form):
    return json.loads(run(form).text_content())


@pytest.mark.parametrize(
    ("name", "boxes"), [("det1", "conv4_2_output"), ("det2", "conv5_2_output")]
)
def test_mtcnn_takes_its_prefilled_request_on_both_pages(page, cluster, name, boxes):
    with cluster.also(name, type="mxnet", source=str(public_data(f"mxnet/mtcnn_{name}"))):
        page.goto("./")
        assert len(answer(playground(page, "Tensors", name))["outputs"][boxes][0]) == 4
        page.goto("docs")
        route = open_route(page, "/v1/models/{model}:predict")
        route.get_by_label("model").select_option(name)
        assert len(answer(route)["outputs"][boxes][0]) == 4


def test_signatures_that_parse_their_strings_are_prefilled_with_what_they_parse(page):
    page.goto("./")
    panel = playground(page, "Tensors", "parser")
    expect(panel.locator(".signature")).to_contain_text("↳ sizefloat32[2]")
    for signature, expected in {
        "serving_default": {"outputs": [2.5 + 2.5 + 1]},
        "classify": {"results": [[["", 6]]]},
        "measure": {"outputs": [[32, 32]]},
        "regress": {"results": [6]},
    }.items():
        panel.get_by_label("Signature").select_option(signature)
        assert answer(panel) == expected
    features = {"rooms": 1, "size": [2.5, 2.5], "tags": 1, "town": "A sentence to try"}
    assert json.loads(panel.get_by_label("Request").input_value())["examples"] == [features]
    assert json.loads(run_curl(panel)) == expected


def test_a_new_version_is_offered_and_choosing_it_keeps_the_typed_request(page, cluster):
    replica = cluster.replicas["faces"]
    replica.versions = [1]
    open_paused(page, "./#tensors")
    panel = page.get_by_role("tabpanel")
    version, request = panel.get_by_label("Version"), panel.get_by_label("Request")
    assert answer(panel) == {"outputs": [[SUM]]}
    typed = json.dumps({"inputs": [[[[3] * 48] * 48] * 3]})
    request.fill(typed)

    replica.versions = [1, 2]
    look(page)
    expect(version.locator("option")).to_have_text(["2", "1"])
    expect(version).to_have_value("1")
    version.select_option("2")
    expect(panel.locator(".output")).to_have_text("The model's outputs appear here.")
    assert answer(panel) == {"outputs": [[2 * 3 * SUM]]}

    for model in ("vision", "faces"):
        panel.get_by_label("Model").select_option(model)
        expect(panel.locator(".signature")).to_be_visible()
        assert (request.input_value() == typed) == (model == "faces")
    panel.get_by_role("button", name="Restore the example").click()
    assert answer(panel) == {"outputs": [[SUM]]}


def test_a_sleeping_model_is_not_asked_for_its_signature_until_it_has_woken(page, cluster):
    cluster.shown, cluster.statuses = [], {"faces": ModelStatus("onnx", "sleeping", None, [])}
    open_paused(page, "./#tensors")
    expect(page.get_by_role("button", name="Wake it")).to_be_visible()
    look(page)
    assert not cluster.replicas["faces"].calls
    cluster.shown, cluster.statuses = ["faces"], {}
    look(page)
    expect(page.locator(".signature")).to_contain_text("float32[?, 3, ?, ?]")


def test_an_uploaded_image_gets_its_labels_and_its_name_stays_text(page, tmp_path, monkeypatch):
    photo, name = images.photo(*images.SHAPE[1:]), HOSTILE.replace("/", "") + ".png"
    (tmp_path / name).write_bytes(images.saved(photo))
    page.goto("./#image")
    panel = page.get_by_role("tabpanel")
    chooser = panel.get_by_label("Image", exact=True)
    chooser.set_input_files(tmp_path / name)
    expect(panel.locator("figcaption")).to_contain_text(f"{name} · 16 × 12")
    output, (labels, scores) = run(panel), zip(*best_labels(photo), strict=True)
    assert output.locator("caption, th").all_text_contents() == [name, *labels]
    shown = [float(text) for text in output.locator(".reading").all_text_contents()]
    assert shown == pytest.approx(scores, abs=1e-3)
    monkeypatch.chdir(tmp_path)
    assert tuple(one["class"] for one in json.loads(run_curl(panel))) == labels

    chooser.set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"no image"})
    expect(output).to_contain_text("appear here")
    expect(run(panel).get_by_role("alert")).to_contain_text("400: ")
