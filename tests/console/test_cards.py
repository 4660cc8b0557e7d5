"""The cards and the charts, with real requests where those can make the numbers."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from playwright.sync_api import expect
from prometheus_client import CollectorRegistry, Counter, Histogram

from modelyard.core.errors import InferenceFailed, ModelUnavailable
from modelyard.core.status import (
    CaptureStatus,
    ChangeStatus,
    Measured,
    ModelStatus,
    PoolStatus,
    ShadowStatus,
)
from modelyard.telemetry.exposition import take_snapshot
from tests.console.cluster import look, open_paused
from tests.fixtures.browser import HOSTILE, NARROW, overflow
from tests.fixtures.cluster import wait_until

CLASSIFY = {"model": "single", "input": "a"}


def card_of(page, name):
    return page.get_by_role("listitem", name=name, exact=True)


def legend(page, title):
    return page.get_by_role("figure", name=title).locator(".legend")


def lines(card, part):
    return card.get_by_role("region", name=part).get_by_role("listitem")


def colour(element):
    """Which of red, green and blue is the strongest in its text."""
    channels = re.findall(r"\d+", element.evaluate("one => getComputedStyle(one).color"))
    return max(zip(map(int, channels), "rgb", strict=False))[1]


def with_host(cluster, name, **fields):
    status = cluster.replicas[name].status()
    (replica,) = status.replicas
    return replace(status, replicas=[replace(replica, host=replace(replica.host, **fields))])


def counted(model, requests, seconds=0.15, batch=2, failed=0):
    """A replica's snapshot. Its failures took no time."""
    options = {"namespace": "modelyard", "registry": CollectorRegistry()}
    Counter("requests", "", ["model"], **options).labels(model).inc(requests)
    Counter("errors", "", ["model", "kind"], **options).labels(model, "Overloaded").inc(failed)
    names, buckets = ("request_seconds", "success_seconds"), (0.001, 0.1, 0.2, 1)
    every, successes = (Histogram(n, "", ["model"], buckets=buckets, **options) for n in names)
    batches = Histogram("batch_size", "", ["model"], **options).labels(model)
    for _ in range(failed):
        every.labels(model).observe(0)
    for _ in range(requests - failed):
        every.labels(model).observe(seconds)
        successes.labels(model).observe(seconds)
        batches.observe(batch)
    return list(options["registry"].collect())


def test_an_outage_turns_its_card_red_and_names_each_kind_of_failure(page, cluster, http):
    cluster.shown, cluster.snapshots = ["single", "faces"], lambda: {"ingress": take_snapshot()}
    open_paused(page)
    card = card_of(page, "single")
    badge = card.locator(".badge")
    assert (badge.text_content(), colour(badge)) == ("ready", "g")

    def send(count, status, fault=None, **fields):
        cluster.replicas["single"].fault = fault
        for _ in range(count):
            assert http.post("v1/classify", json=CLASSIFY | fields).status_code == status

    send(9, 200)
    send(1, 400, top_k=0)
    look(page)
    expect(badge).to_have_text("degraded")
    send(6, 503, ModelUnavailable("Gone."))
    send(4, 500, InferenceFailed("Broken."))
    look(page)
    assert (badge.text_content(), colour(badge)) == ("failing", "r")
    expect(card.locator(".figures dd")).to_contain_text(["5/s", "55%"])
    kinds = ["503 unavailable 6 30%", "500 model failed 4 20%", "400 bad request 1 5%"]
    expect(lines(card, "Failures")).to_have_text(kinds)
    expect(legend(page, "Errors")).to_have_text("single 55%")
    expect(page.locator("#health")).to_have_text("1 failing · 1 ready")
    expect(page).to_have_title("1 failing · Modelyard")
    expect(card_of(page, "faces").locator(".badge")).to_have_text("ready")

    for _ in range(2):
        look(page, 11)
    assert (badge.text_content(), colour(badge)) == ("ready", "g")
    expect(card).to_contain_text(re.compile(r"\d+ of \d+ failed since the start, none lately"))


def test_requests_that_name_no_model_are_counted_on_a_card_of_their_own(page, cluster, http):
    cluster.shown, cluster.snapshots = ["single"], lambda: {"ingress": take_snapshot()}
    open_paused(page)
    for _ in range(3):
        assert http.post("v1/classify", json=CLASSIFY | {"model": HOSTILE}).status_code == 404
    assert http.post("v1/classify", content="{").status_code == 400
    look(page)
    kinds = ["404 not found 3 75%", "400 bad request 1 25%"]
    expect(lines(card_of(page, "No model"), "Failures")).to_have_text(kinds)
    expect(page.locator("#health")).to_have_text("1 ready · 4 refused")
    expect(legend(page, "Request rate")).to_have_text("no model 2")


def test_a_model_that_hangs_is_shown_before_its_requests_time_out(page, cluster, http):
    cluster.shown, cluster.snapshots = ["single"], lambda: {"ingress": take_snapshot()}
    replica, badge = cluster.replicas["single"], card_of(page, "single").locator(".badge")
    replica.go_on.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(http.post, "v1/classify", json=CLASSIFY)
        wait_until(lambda: replica.calls, what="The request")
        open_paused(page)
        look(page, 11)
        expect(badge).to_have_text("ready")
        look(page, 11)
        expect(badge).to_have_text("stalled")
        replica.go_on.set()
        assert answer.result().status_code == 200
    look(page)
    expect(badge).to_have_text("ready")


def test_the_charts_show_what_was_counted_since_the_last_look_and_time_only_successes(
    page, cluster
):
    snapshots = {"stays": counted("faces", 10), "dies": counted("faces", 500, 0.9, 64)}
    cluster.snapshots = snapshots.copy
    open_paused(page)
    del snapshots["dies"]
    snapshots |= {"stays": counted("faces", 40), "new": counted("faces", 970, batch=6, failed=960)}
    look(page, 5)
    # 1,000 requests in 5 s; 95% of the way from 100 to 200 ms; (30 * 2 + 10 * 6) / 40 rows.
    readings = ["faces 200", "faces 96%", "faces 195 ms", "faces 3"]
    expect(page.locator(".legend")).to_have_text(readings)
    expect(card_of(page, "faces").locator(".figures dd")).to_have_text(["200/s", "96%", "195 ms"])


def test_a_card_follows_its_model_and_what_the_status_says_stays_text(page, cluster):
    cluster.shown, cluster.statuses = [], {"gpt2": ModelStatus("gpt2", "starting", None, [])}
    page.set_viewport_size(NARROW)
    open_paused(page)
    card, error = card_of(page, "gpt2"), HOSTILE + "long" * 100
    expect(card.locator(".badge")).to_have_text("starting")
    change = ChangeStatus("failed", "No room.")
    cluster.statuses["gpt2"] = ModelStatus("gpt2", "failed", error, [], change=change)
    cluster.warnings = [error]
    look(page)
    expect(card.locator(".note")).to_have_text(
        f"{error} A change to its config is failed. No room."
    )
    expect(page.locator("#warnings")).to_have_text(error)
    expect(page.locator("#health")).to_have_text("1 failed")
    assert overflow(page) == 0


def test_a_card_shows_its_shadows_agreement_and_its_capture(page, cluster):
    measures = {"embed": {"cosine": Measured(worst=0.91, total=97.02, count=98)}}
    shadow = ShadowStatus(2, 10, agreed=90, differed=8, failed=2, dropped=5, measures=measures)
    capture = CaptureStatus(written=1200, failed=3, error=HOSTILE)
    cluster.statuses["faces"] = with_host(cluster, "faces", shadow=shadow, capture=capture)
    open_paused(page)
    card = card_of(page, "faces")
    readings = ["Shadow v2 · 10% 90% agree", "mean cosine 0.99", "worst cosine 0.91"]
    expect(lines(card, "Shadow")).to_have_text(readings)
    expect(card).to_contain_text("100 requests compared, 8 differed, 2 failed, 5 dropped")
    expect(lines(card, "Capture")).to_have_text(["Captured 1,200, 3 lost"])
    assert card.text_content().count(HOSTILE) == 1
    expect(card.locator(".badge")).to_have_text("ready")

    cluster.statuses["faces"] = with_host(cluster, "faces", shadow=ShadowStatus(2, 10, HOSTILE))
    look(page)
    expect(lines(card, "Shadow")).to_have_text(["Shadow v2 · 10% none compared"])
    assert card.text_content().count(HOSTILE) == 1


def test_a_pools_thousand_models_get_a_few_cards_with_the_troubled_first(page, cluster):
    sleeping = ModelStatus("onnx", "sleeping", None, [], pool="small")
    cluster.shown, cluster.statuses = ["faces"], {f"m{number}": sleeping for number in range(1000)}
    cluster.statuses["m700"] = replace(sleeping, state="failed", error="It is set aside.")
    deployment = ModelStatus("pool", "ready", None, [])
    cluster.pools = {"small": PoolStatus(deployment, 2**31, 2**29, models=1000, loaded=7)}
    open_paused(page)
    evictions = Counter("modelyard_pool_evictions", "", ["pool"], registry=None)
    evictions.labels("small").inc(12)
    snapshots = {"a": counted("m800", 10, failed=10), "b": counted("m1", 90)}
    cluster.snapshots = (snapshots | {"c": list(evictions.collect())}).copy
    look(page)
    names = page.locator("#models h3")
    expect(names).to_have_text(
        ["faces", "pool:small", "m700", "m800", *map("m{}".format, range(10))]
    )
    pool = card_of(page, "pool:small")
    expect(pool).to_contain_text("7 of 1,000 models loaded")
    expect(pool.locator(".figures dd")).to_contain_text(["50/s", "10%"])
    expect(lines(pool, "Pool")).to_contain_text(["Memory 512 MiB of 2 GiB", "Evictions 12"])
    expect(page.get_by_text("Not shown: 988 models in pools.")).to_be_visible()
    page.get_by_label("Find a model").fill("M999")
    expect(names).to_have_text(["m999"])
