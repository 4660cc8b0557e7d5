import asyncio
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from modelyard.protocols.open_inference.messages import messages
from modelyard.serve.grpc_ingress import GrpcIngress
from modelyard.telemetry import spans
from tests.fixtures.cluster import wait_until
from tests.fixtures.collector import Collector
from tests.fixtures.server_timing import entries_of, parse

EMBEDDINGS, COMPLETIONS = "POST /v1/embeddings", "POST /v1/completions"
STAGES = ["queue", "preprocess", "compute", "postprocess"]


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def yard(start, collector):
    return start(collector.variables)


def names(spans):
    return [span.name for span in spans]


def assert_nested(span):
    for child in span.children:
        assert span.start <= child.start <= child.end <= span.end, child.name
        assert_nested(child)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_spans_continue_the_callers_trace_and_agree_with_the_header(start, protocol):
    with Collector(protocol) as collector:
        yard = start(collector.variables | {"OTEL_EXPORTER_OTLP_HEADERS": "team=search"})
        yard.double.compute_seconds, trace, before = 0.02, collector.new_trace(), time.time_ns()
        response = await yard.embed(headers=trace.headers | {"tracestate": "vendor=7"})
        after, root = time.time_ns(), trace.wait_for(EMBEDDINGS)
    (call,) = root.children
    assert (root.kind, root.state, root.resource["service.name"]) == (
        "SERVER",
        "vendor=7",
        "modelyard",
    )
    assert root.attributes["http.response.status_code"] == 200
    assert (call.name, call.attributes["modelyard.version"]) == ("embed double", 1)
    assert names(call.children) == STAGES
    for stage in call.children[:3]:
        assert stage.ms == pytest.approx(entries_of(response)[stage.name], abs=0.01)
    assert call.children[2].ms >= 20
    assert before < root.start < root.end < after
    assert_nested(root)
    assert collector.headers[0]["team"] == "search"


async def test_calls_that_are_coalesced_and_batched_each_keep_their_own_trace(yard, collector):
    first, *traces = [collector.new_trace() for _ in range(6)]
    held = await yard.hold(yard.embed(headers=first.headers))
    others = asyncio.gather(*(yard.embed(headers=trace.headers) for trace in traces))
    await yard.until_open("double", 6)
    yard.double.may_run.set()
    await asyncio.gather(held, others)
    calls = [call for trace in traces for call in trace.wait_for(EMBEDDINGS).children]
    assert [names(call.children) for call in calls] == [STAGES] * 5
    assert max(call.attributes["modelyard.coalesced_calls"] for call in calls) > 1
    assert max(call.children[2].attributes["modelyard.batch_size"] for call in calls) > 1
    assert [len(trace.spans) for trace in (first, *traces)] == [6] * 6


async def test_each_attempt_is_a_span_of_the_same_trace(yard, collector):
    yard.replicas["double"].deaths, trace = 2, collector.new_trace()
    await yard.embed(headers=trace.headers)
    root = trace.wait_for(EMBEDDINGS)
    attempts = [
        (one.attributes["modelyard.attempt"], one.attributes.get("error.type"), one.failed)
        for one in root.children
    ]
    assert attempts == [(1, "ReplicaLost", True), (2, "ReplicaLost", True), (3, None, False)]
    assert [names(one.children) for one in root.children] == [[], [], STAGES]
    assert not root.failed
    assert_nested(root)


async def test_a_streams_span_lasts_to_its_end_through_a_death(yard, collector):
    yard.replicas["count"].deaths, yard.count.step_seconds = 1, 0.02
    trace = collector.new_trace()
    response = await yard.complete(trace.headers, stream=True, max_tokens=20)
    assert response.text.endswith("data: [DONE]\n\n")
    root = trace.wait_for(COMPLETIONS)
    lost, resumed = root.children
    assert (lost.failed, resumed.failed) == (True, False)
    assert names(resumed.children) == STAGES[:3]
    assert root.ms >= 400
    assert entries_of(response)["total"] < root.ms - resumed.ms
    assert_nested(root)


async def test_a_pipelines_steps_hold_their_calls(yard, collector):
    trace = collector.new_trace()
    await yard.http.post("/v1/pipelines/fork", json={"text": "a"}, headers=trace.headers)
    root = trace.wait_for("POST /v1/pipelines/{name}")
    assert {step.name: names(step.children) for step in root.children} == {
        "step left": ["embed double"],
        "step right": ["embed twin"],
        "step total": ["embed double"],
    }
    assert_nested(root)


@pytest.mark.parametrize(
    ("instance", "status", "kind", "failed"),
    [("a", 400, "InvalidRequest", False), (-1, 500, "InferenceFailed", True)],
)
async def test_only_the_servers_fault_fails_its_span(
    yard, collector, instance, status, kind, failed
):
    trace, body = collector.new_trace(), {"instances": [[instance]]}
    await yard.http.post("/v1/models/double:predict", json=body, headers=trace.headers)
    root = trace.wait_for("POST /v1/models/{rest:path}")
    assert root.attributes["http.response.status_code"] == status
    assert (root.attributes["error.type"], root.failed) == (kind, failed)


async def test_a_request_whose_client_left_still_has_its_spans(yard, collector):
    trace = collector.new_trace()
    held = await yard.hold(yard.embed(headers=trace.headers))
    held.cancel()
    await asyncio.wait([held])
    (call,) = trace.wait_for(EMBEDDINGS).children
    assert call.attributes["modelyard.cancelled"]


async def test_a_grpc_call_has_its_trace_in_metadata_and_its_timing_in_a_trailer(yard, collector):
    trace, ingress, trailers = collector.new_trace(), GrpcIngress(), []
    ingress._gateway, ingress._keys = yard.gateway, yard.keys
    context = SimpleNamespace(
        invocation_metadata=(dict(yard.http.headers) | trace.headers).items,
        set_trailing_metadata=trailers.extend,
    )
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "contents": {"fp32_contents": [3]}}
    request = messages.ModelInferRequest(model_name="double", inputs=[tensor])
    await ingress.ModelInfer(request.SerializeToString(), context)
    root = trace.wait_for("inference.GRPCInferenceService/ModelInfer")
    assert (root.attributes["modelyard.model"], names(root.children)) == (
        "double",
        ["predict double"],
    )
    assert parse(dict(trailers)["server-timing"])["compute"] > 0


async def test_no_span_holds_a_prompt_a_mistyped_name_or_a_key(yard, collector):
    secret = "private"
    responses = [
        await yard.embed(secret),
        await yard.embed([{secret: 1}]),
        await yard.complete(prompt=secret, stop=secret, user=secret, stream=True),
        await yard.complete(model=secret),
        await yard.complete({"X-API-Key": secret, "baggage": f"note={secret}"}),
        await yard.http.get(f"/predictions/double/{secret}?text={secret}"),
        await yard.http.request(secret, f"/{secret}"),
        await yard.http.post("/v1/pipelines/write", json={"length": secret}),
    ]
    assert secret in responses[1].text
    yard.gateway.outcomes.flush()
    assert sum(span.kind == "SERVER" for span in collector.spans) == len(responses)
    exported = b"".join(export.SerializeToString() for export in collector.exports).lower()
    assert secret.encode() not in exported
    assert yard.http.headers["X-API-Key"].encode() not in exported


async def test_the_callers_choice_not_to_sample_holds_and_a_bad_header_starts_a_trace(
    yard, collector
):
    unsampled = collector.new_trace().headers["traceparent"][:-1] + "0"
    for value in (unsampled, "nonsense", f"00-{'0' * 32}-{'1' * 16}-01"):
        assert (await yard.embed(headers={"traceparent": value})).status_code == 200
    await yard.http.get("/healthz")
    yard.gateway.outcomes.flush()
    assert [span.parent for span in collector.spans if span.kind == "SERVER"] == ["", ""]


@pytest.mark.parametrize(
    ("variables", "service"),
    [
        ({"OTEL_SERVICE_NAME": "a", "OTEL_RESOURCE_ATTRIBUTES": "service.name=b"}, "a"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=b"}, "b"),
        ({"OTEL_SDK_DISABLED": "1", "OTEL_TRACES_EXPORTER": "OTLP"}, "modelyard"),
        ({"OTEL_TRACES_EXPORTER": "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": ""}, "modelyard"),
        (
            {
                "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
                "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            },
            "modelyard",
        ),
        ({"OTEL_SDK_DISABLED": "True"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
    ],
)
async def test_the_variables_mean_what_the_specification_says(start, collector, variables, service):
    yard = start(collector.variables | variables)
    await yard.embed()
    yard.gateway.outcomes.flush()
    assert {span.resource["service.name"] for span in collector.spans} == {service} - {None}
    assert await yard.gateway.warnings() == []


@pytest.mark.parametrize(
    ("variable", "value", "warning", "exports"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "Using http/protobuf", True),
        ("OTEL_TRACES_EXPORTER", "zipkin", "Using otlp", True),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "1", "No spans are exported", False),
    ],
)
async def test_a_mistake_in_a_variable_is_a_warning(
    start, collector, variable, value, warning, exports
):
    yard = start(collector.variables | {variable: value})
    assert (await yard.embed()).status_code == 200
    yard.gateway.outcomes.flush()
    assert bool(collector.spans) == exports
    (said,) = (await yard.http.get("/v1/status")).json()["warnings"]
    assert warning in said


async def test_a_stuck_collector_holds_up_no_request_and_no_stop(start, collector, monkeypatch):
    queue = {"OTEL_BSP_MAX_QUEUE_SIZE": "6", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "6"}
    # Whatever waited for the collector would outlast the test's own limit.
    yard = start(collector.variables | queue | {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000000"})
    collector.may_answer.clear()
    await yard.embed()
    wait_until(lambda: collector.exports, 30, every_seconds=0.01)
    assert [(await yard.embed()).status_code for _ in range(10)] == [200] * 10
    with monkeypatch.context() as patch:
        patch.setattr(spans, "FLUSH_SECONDS", 0.05)
        yard.gateway.outcomes.flush()
    assert len(collector.exports) == 1
    collector.may_answer.set()
    yard.gateway.outcomes.flush()
    assert len(collector.spans) <= 12  # The rest were dropped, and not kept in memory.


def test_without_the_variables_nothing_of_opentelemetry_is_imported():
    program = """
import sys
from modelyard.config.schema import ClusterConfig
from modelyard.protocols.http_app import ApiKeys, Gateway, build_http_app
build_http_app(Gateway(ClusterConfig(), {}, None), ApiKeys(None))
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
