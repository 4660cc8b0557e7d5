"""Over real sockets. A busy machine only adds time, so times are held to lower bounds alone."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.load import send_all
from modelyard.cli.bench import server_side
from modelyard.client.connection import Post, Unreachable
from modelyard.load import Run, Sender, at_rate

USAGE = b'data: {"usage": {"prompt_tokens": 7, "completion_tokens": 5}}\n\n'


async def sent_to(handler, **options):
    run = Run()
    async with RawTestServer(handler) as server, Sender(str(server.make_url("/")), **options) as to:
        wait = await to.send(Post("/", b"{}"), run, time.perf_counter())
    return run, wait


def stream_of(*parts):
    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for part in parts:
            await (response.write(part) if isinstance(part, bytes) else asyncio.sleep(part))
        return response

    return handler


async def test_the_first_token_is_the_first_event_and_not_the_headers():
    text = b'data: {"text": "data: {\\"error\\""}\n\n'
    run, _ = await sent_to(stream_of(0.03, text, 0.03, USAGE, b"data: [DONE]\n\n"))
    ((first,), (whole,)) = run.first_token_latencies, run.latencies
    assert first > 0.029
    assert whole > 0.059
    assert run.token_gaps == [pytest.approx((whole - first) / 4)]
    assert (run.prompt_tokens, run.completion_tokens, run.errors) == (7, 5, {})


async def refuse(request):
    return web.json_response({"error": "Full."}, status=429, headers={"Retry-After": "2"})


async def redirect(request):
    return web.Response(status=307, headers={"Location": "/login"}, text="<p>Sign in")


async def hang_up(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    ("handler", "kind", "cause", "wait"),
    [
        (refuse, "429", "Full.", 2),
        (redirect, "307", "Sign in", 0),
        (hang_up, "connection", "", 0.1),
        (stream_of(b"data: {}\n\n"), "stream", "broke off", 0),
        (stream_of(0.5), "timeout", "0.01 s", 0),
    ],
)
async def test_a_failure_has_a_kind_and_a_cause_and_no_latency(handler, kind, cause, wait):
    run, asked = await sent_to(handler, timeout=0.01 if kind == "timeout" else 300)
    assert (run.errors, run.latencies, run.first_token_latencies, asked) == (
        {kind: 1},
        [],
        [],
        wait,
    )
    assert cause in run.causes[kind]


async def test_at_a_fixed_rate_all_are_sent_to_a_server_that_answers_none_until_then():
    everyone, run = asyncio.Barrier(150), Run()

    async def handler(request):
        await everyone.wait()
        return web.Response()

    async with RawTestServer(handler) as server, Sender(str(server.make_url("/"))) as sender:
        await at_rate(sender.send, iter([Post("/", b"")] * 150), run, 1500, 150)
    assert len(run.latencies) == 150
    assert max(run.latencies) > 0.098


async def test_the_benchmarks_get_each_answer_and_stop_at_a_failure():
    received = []

    async def handler(request):
        received.append(number := await request.json())
        return web.json_response(2 * number, status=500 if number == 5 else 200)

    async with RawTestServer(handler) as server:
        url = str(server.make_url("/double"))
        assert (await asyncio.to_thread(send_all, url, range(3), 1)).answers == [b"0", b"2", b"4"]
        with pytest.raises(RuntimeError, match="500: '10'"):
            await asyncio.to_thread(send_all, url, range(3, 100), 1)
    assert received == [0, 1, 2, 3, 4, 5]


def test_batch_size_is_of_the_level_alone_though_replicas_come_and_go(monkeypatch):
    def page(replicas, *series):
        lines = [f'modelyard_replicas{{model="m",version="1"}} {replicas}']
        for model, replica, rows, batches in series:
            labels = f'{{model="{model}",replica="{replica}"}}'
            lines.append(f"modelyard_batch_size_sum{labels} {rows}")
            lines.append(f"modelyard_batch_size_count{labels} {batches}")
        return SimpleNamespace(text="\n".join(lines))

    pages = [
        page(2, ("pool:p", "a", 100, 100), ("pool:p", "gone", 900, 9), ("other", "c", 0, 0)),
        page(3, ("pool:p", "a", 130, 105), ("pool:p", "new", 10, 5), ("other", "c", 640, 10)),
    ]

    def get(path):
        if not pages:
            raise Unreachable
        return pages.pop(0)

    monkeypatch.setattr(server_side, "SETTLE_SECONDS", 0)
    reader = server_side.ServerSide(SimpleNamespace(get=get), "m", "pool:p")
    assert [reader.since_last(), reader.since_last()] == [(4, 3), (None, None)]


async def test_a_handlers_own_status_of_success_is_an_answer():
    async def created(request):
        return web.Response(status=201)

    run, _ = await sent_to(created)
    assert (len(run.latencies), run.errors) == (1, {})
