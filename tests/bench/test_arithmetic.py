"""Expected values are worked out by hand, or by queueing theory, from the server's behaviour."""

import asyncio
import math
import random
import statistics

import numpy as np
import pytest
from pytest import approx

from modelyard.cli.bench.findings import Findings
from modelyard.cli.bench.levels import Limit, Load, level_of
from modelyard.cli.bench.search import best_under, search_rates, sweep
from modelyard.load import Run, percentile_ms
from modelyard.load.effort import Effort
from tests.bench.simulated import Server, measure


@pytest.mark.parametrize(
    ("clients", "throughput", "p50"), [(1, 100, 10), (4, 400, 10), (8, 400, 20)]
)
def test_clients_beyond_the_workers_add_latency_and_no_throughput(clients, throughput, p50):
    server = Server(0.01, workers=4)
    level = measure(server, Load(concurrency=clients), 1.995)
    assert (level.throughput, level.latency_ms["p50"]) == approx((throughput, p50))
    assert server.most_open == clients
    assert level.generator_limit is None


def test_a_fixed_rate_does_not_wait_for_answers():
    server = Server(1, workers=1000)
    level = measure(server, Load(rate=50), 2)
    assert server.arrivals == approx([n / 50 for n in range(100)])
    assert (level.answers, level.seconds) == (100, approx(2.98))
    assert level.latency_ms["max"] == approx(1000)
    assert not level.backlog_grew


def test_throughput_is_never_above_the_rate():
    assert measure(Server(0.001), Load(rate=2), 2).throughput == approx(2)


def test_past_capacity_each_request_waits_longer_than_the_last():
    level = measure(Server(0.01), Load(rate=125), 4)
    # Request n is due at 8n ms and answered at 10(n + 1) ms.
    assert level.latency_ms["p50"] == approx(10 + 2 * 499 * 0.5)
    assert level.latency_ms["p99"] == approx(10 + 2 * 499 * 0.99)
    assert level.throughput == approx(100)
    assert level.backlog_grew
    assert not Limit(latency_ms=60_000).is_met_by(level)


def test_latency_counts_from_when_a_request_was_due():
    def stall(clock, request):
        clock.block(1 if request == 100 else 0)

    level = measure(Server(0.01, workers=1000, on_request=stall), Load(rate=100), 4)
    # The stall holds a hundred back by 1000, 990, ... 10 ms. From sending, all took 10 ms.
    assert level.latency_ms["mean"] == approx(10 + sum(range(10, 1001, 10)) / 400)
    assert level.latency_ms["p90"] == approx(611)
    assert not level.backlog_grew


def test_poisson_arrivals_wait_as_queueing_theory_says():
    server = Server(0.1)
    level = measure(server, Load(rate=5), 1000, chance=random.Random(0))
    gaps = np.diff(server.arrivals)
    assert (len(server.arrivals), gaps.mean(), gaps.std()) == approx((5000, 0.2, 0.2), rel=0.05)
    # Pollaczek-Khinchine, at half of capacity: half of a service time.
    assert level.latency_ms["mean"] == approx(150, rel=0.05)


def test_refusals_are_counted_and_are_in_neither_latency_nor_throughput():
    level = measure(Server(0.035, room=1), Load(rate=100), 2)
    assert (level.answers, level.errors, level.throughput) == (50, {"429": 150}, approx(25))
    assert level.latency_ms["mean"] == approx(35)
    assert not Limit(latency_ms=1000).is_met_by(level)


def test_a_refused_client_waits_as_it_is_told_to():
    level = measure(Server(0.01, room=0, retry_after=1), Load(concurrency=3), 3.5)
    assert (level.errors, level.latency_ms, level.throughput) == ({"429": 12}, None, 0)


@pytest.mark.parametrize("load", [Load(concurrency=2), Load(rate=100)])
def test_a_request_that_hangs_until_its_timeout_does_not_dilute_the_throughput(load):
    server = Server(0.01)

    async def send(request, run, since, answer=server.send):
        if request:
            return await answer(request, run, since)
        await asyncio.sleep(300)
        run.add_failure("timeout", "", 300)
        return 0

    server.send = send
    level = measure(server, load, 2)
    assert (level.throughput, level.errors) == (approx(100, rel=0.01), {"timeout": 1})


def test_a_wait_after_the_last_refusal_does_not_dilute_the_throughput():
    server = Server(0.01, room=1, retry_after=1)
    level = measure(server, Load(concurrency=2), math.inf, range(11))
    assert (level.answers, level.throughput) == (10, approx(100))


def test_a_server_that_hangs_halfway_is_charged_for_the_whole_level():
    server = Server(0.01)

    async def send(request, run, since, answer=server.send):
        return await (answer(request, run, since) if request < 100 else asyncio.sleep(300, 0))

    server.send = send
    assert measure(server, Load(concurrency=1), 2).throughput == approx(50)


def test_a_level_with_fewer_requests_than_clients_says_so():
    levels = [measure(Server(0.01), Load(concurrency=n), math.inf, range(4)) for n in (4, 64)]
    notes = Findings("m", 1, "embed", "", levels).notes()
    assert "There were fewer requests than clients at concurrency 64. Raise --requests." in notes


def test_clients_can_start_one_by_one_and_stop_with_the_requests():
    server = Server(10, workers=4)
    measure(server, Load(concurrency=4), 100, range(5), ramp_seconds=1)
    assert server.arrivals == approx([0, 0.25, 0.5, 0.75, 10])


def test_open_requests_are_bounded_and_the_rest_are_reported():
    server = Server(10, workers=100)
    level = measure(server, Load(rate=100), 1, most_open=30)
    assert (server.most_open, level.errors) == (30, {"not sent": 70})


@pytest.mark.parametrize(
    ("load", "computing", "why"),
    [
        (Load(concurrency=16), True, "of its one core"),
        (Load(concurrency=16), False, "late on average"),
        (Load(rate=150), True, "of its one core"),
        (Load(rate=10_000), True, "could not send"),
    ],
)
def test_a_generator_that_is_slower_than_the_server_says_so(load, computing, why):
    server = Server(0.001, workers=1000, on_request=lambda clock, _: clock.block(0.01, computing))
    level = measure(server, load, 2)
    assert why in level.generator_limit
    assert level.seconds < 8


def test_a_generator_that_is_kept_from_its_core_and_drifts_behind_its_rate_says_so():
    server = Server(0.001, workers=1000, on_request=lambda clock, _: clock.block(0.001, False))
    level = measure(server, Load(rate=2000), 0.5)
    # Request n is due at n / 2 ms, and sent at n ms.
    assert level.generator_delay_ms == approx(250, rel=0.02)
    assert "late on average" in level.generator_limit


def test_a_slow_server_is_not_blamed_on_the_generator():
    server = Server(0.05, on_request=lambda clock, _: clock.block(0.001))
    assert measure(server, Load(concurrency=64), 2).generator_limit is None


def test_percentiles_are_the_standard_librarys():
    times = [random.Random(n).expovariate(1) for n in range(137)]
    expected = statistics.quantiles(times, n=100, method="inclusive")
    assert [percentile_ms(times, p) for p in range(1, 100)] == approx([1000 * t for t in expected])


@pytest.mark.parametrize(("answers", "few"), [(1, True), (299, True), (300, False)])
def test_a_p99_of_few_samples_is_marked(answers, few):
    assert measure(Server(0.01), Load(concurrency=1), 100, range(answers)).few_samples is few


def test_a_part_that_a_header_leaves_out_counts_as_zero():
    headers = ["queue;dur=1, total;dur=2.5", "queue;dur=3, retry;dur=8, total;dur=11.5"]
    level = level_of(Load(concurrency=1), Run(server_timings=headers), Effort())
    assert level.server_ms == {"queue": 2, "retry": 4, "total": 7}


def measuring(seconds=4, chance=None, **server):
    def one(load):
        options = {"chance": chance} if load.rate else {}
        return measure(Server(**server, seconds=0.1), load, seconds, **options)

    return one


def test_a_sweep_ends_two_levels_after_the_last_gain():
    assert [one.concurrency for one in sweep(measuring(workers=8))] == [1, 2, 4, 8, 16, 32]


def test_a_sweep_ends_at_the_first_refusals():
    levels = sweep(measuring(workers=64, room=4, retry_after=1))
    assert [(one.concurrency, bool(one.errors)) for one in levels][-2:] == [(4, False), (8, True)]


@pytest.mark.parametrize("most_ms", [120, 60_000])
def test_the_highest_even_rate_is_the_capacity_however_generous_the_limit(most_ms):
    one, limit = measuring(workers=5), Limit(most_ms)
    levels = sweep(one)
    levels += search_rates(one, limit, levels)
    assert best_under(limit, levels).rate == approx(50, rel=0.05)


def test_with_random_arrivals_a_tight_limit_is_met_far_below_capacity():
    one, limit = measuring(200, random.Random(0)), Limit(200, percentile=90)
    levels = [one(Load(concurrency=1))]
    # By Erlang's formula for M/D/1, (1 - r) * exp(r) of requests wait under one service time.
    # That is 90% at r = 0.39.
    assert best_under(limit, search_rates(one, limit, levels)).rate == approx(3.9, rel=0.15)


def test_no_rate_is_tried_if_one_request_alone_is_too_slow():
    one, limit = measuring(), Limit(99)
    levels = sweep(one)
    assert (search_rates(one, limit, levels), best_under(limit, levels)) == ([], None)


def test_a_search_does_not_go_down_until_it_is_lucky():
    alone = measuring()(Load(concurrency=1))
    tried = search_rates(lambda load: measure(Server(1), load, 1), Limit(500), [alone])
    assert [level.rate for level in tried] == [10, 5, 2.5, 1.25]


@pytest.mark.parametrize(("cost", "bound"), [(0, ""), (0.01, "at least ")])
def test_a_rate_that_the_generator_capped_is_given_as_a_lower_bound(cost, bound):
    def one(rate):
        workers = 1000 if cost else 1
        server = Server(0.01, workers, on_request=lambda clock, _: clock.block(cost))
        return measure(server, Load(rate=rate), 2)

    found = Findings("m", 1, "embed", "", [one(20), one(200)], Limit(100))
    conclusion = f"Highest rate with p99 under 100 ms: {bound}20.0 requests/s, by only 40 answers."
    assert list(found.conclusions())[-1] == conclusion
    assert any("generator was the limit at a rate of 200" in n for n in found.notes()) == bool(cost)
