import asyncio
import errno
import json
import resource
import signal
import stat
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

from modelyard.core.calls import GenerateCall, PredictCall
from modelyard.core.generation import GenerationRequest
from modelyard.core.signatures import HANDLER_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import dtype_name, pack_all, string_tensor
from modelyard.generation.runtime import EngineRuntime
from modelyard.hosting.capture import capture
from modelyard.hosting.capture.files import CaptureFiles
from modelyard.offline import infer
from modelyard.offline.inputs import open_inputs
from modelyard.offline.tensor_rows import tensors_of
from modelyard.protocols.multi_model_server.handler_calls import handler_call
from modelyard.protocols.multi_model_server.parts import Part
from tests.fixtures.fake_runtime import FakeRuntime
from tests.fixtures.offline_jobs import read_records, write_config
from tests.fixtures.toy_model import ByteTokenizer, CountingModel
from tests.sampling.conftest import KEY


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "captures" / "m"


@pytest.fixture
def start(serve, put, folder):
    def start_with(runtime=None, type="tensorflow", replicas=1, **keys):
        put(1, runtime or FakeRuntime(lambda x: 2 * x))
        return serve(type, replicas, capture={"path": str(folder.parent), **keys})

    return start_with


def captured(folder):
    return [record for path in sorted(folder.glob("*.jsonl")) for record in read_records(path)]


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


async def test_it_is_off_by_default(serve, put):
    put(1, FakeRuntime(lambda x: x))
    served = serve()
    await served.predict(1)
    assert (await served.status())["capture"] is None


async def test_a_row_is_a_record_in_a_private_file(start, folder, metric):
    served = start()
    await served.predict([1, 2], [3, 4.5])
    await served.until("capture", written=1)
    first, second = captured(folder)
    assert first.pop("request") == second["request"]
    assert first.pop("time").endswith("Z")
    assert first.pop("seconds") > 0
    assert first == {
        **{"capture": 1, "model": "m", "version": 1, "task": "predict", "row": 0, "rows": 2},
        **{"inputs": [1, 2], "options": {"signature": "serving_default"}, "answer": {"y": [2, 4]}},
    }
    assert (second["row"], second["inputs"], second["answer"]) == (1, [3, 4.5], {"y": [6, 9]})
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert metric("captured_requests_total", model="m", outcome="written") == 1


@pytest.mark.parametrize(
    ("tensor", "axis"),
    [
        (np.float32([[0.1, 1e-42], [np.nan, -np.inf]]), 0),
        (np.random.default_rng(0).normal(size=(3, 2, 4)).astype(np.float32), 1),
        (np.float32([0.1, np.nan]), 0),
        (np.float64([[0.1 + 0.2]]), 0),
        (np.float16([[0.1, 65504]]), 0),
        (np.array([[0.1, 3]], ml_dtypes.bfloat16), 0),
        (np.int64([[2**63 - 1], [-(2**63)]]), 0),
        (np.uint64([2**64 - 1]), 0),
        (np.array([[True, False]]), 0),
        (string_tensor(["é\n\u2028", b"\xff\x00", "nan"]), 0),
        (string_tensor([b"\xff", "b"]).reshape(1, 2), 0),
    ],
)
async def test_infers_reader_gets_back_exactly_the_tensors(start, folder, tensor, axis):
    specs = [TensorSpec(name, dtype_name(tensor), batch_axis=axis) for name in "ab"]
    served = start(runtime := FakeRuntime(lambda a, b: a, specs, stateful=True))
    await served.answer([PredictCall(pack_all({"a": tensor, "b": tensor}))])
    await served.until("capture", written=1)
    (file,) = open_inputs([str(folder)], required_keys=["inputs"])
    rows = [tensors_of(record, ["inputs"], runtime.signature)["b"] for record in file.records()]
    read = np.concatenate(rows, axis).astype(tensor.dtype)
    assert repr(read.tolist()) == repr(tensor.tolist())
    assert all(one["answer"]["y"] == one["inputs"]["a"] for one in captured(folder))
    for line in (folder / "capture-00000001.jsonl").read_bytes().splitlines():
        json.loads(line, parse_constant=pytest.fail)


async def test_tensors_without_rows_are_kept_whole_and_not_passed_off_as_rows(start, folder):
    served = start(FakeRuntime(lambda x: x.sum()[...]))
    await served.post("/v1/models/m:predict", inputs=5)
    await served.post("/v1/models/m:predict", inputs=[1, 2])
    await served.until("capture", written=2)
    scalar, first, second = captured(folder)
    assert (scalar["tensors"], scalar["answer"], "inputs" in scalar) == ({"x": 5}, {"y": 5}, False)
    assert (first["request_answer"], "answer" in first | second) == ({"y": 3}, False)


async def test_a_failure_is_captured_and_a_refused_request_is_not(start, folder):
    served = start(FakeRuntime(lambda x: x + [0][int(13 in x)]))
    await served.predict("text", status=400)
    await served.predict(13, status=500)
    await served.until("capture", written=1)
    (record,) = captured(folder)
    assert (record["inputs"], record["error"], "answer" in record) == (13, "InferenceFailed", False)


async def test_infer_repeats_captured_completions_and_no_key_is_kept(start, folder, source):
    def letters():
        return EngineRuntime(CountingModel(2), ByteTokenizer(), "cpu")

    served = start(letters(), "gpt2")
    await served.post("/v1/completions", model="m", prompt=["t", "w"], seed=7, stop="!")
    await served.post("/v1/completions", model="m", prompt="v", stream=True)
    await served.answer([GenerateCall([GenerationRequest("x", cache_scope="of-the-key")])])
    await served.until("capture", written=3)
    records = captured(folder)
    assert [one["answer"]["text"] for one in records] == ["uvwxyz", "xyz", "wxyz", "yz"]
    assert records[0]["options"] == {"seed": 7, "stop": ["!"]}
    assert KEY not in str(records)
    assert "of-the-key" not in str(records)

    config = write_config(source.parent, m={"type": "gpt2", "source": str(source)})
    options = {"config": config, "workers": 0, "max_tokens": 16}
    job = await asyncio.to_thread(
        infer, "m", "predict", str(folder), source.parent / "out", **options
    )
    assert [one["prediction"] for one in read_records(job.output)] == [
        "uvwxyz",
        "xyz",
        "wxyz",
        "yz",
    ]


async def test_a_stream_that_is_left_half_way_is_not_captured(start, folder):
    served = start(EngineRuntime(model := CountingModel(2), ByteTokenizer(), "cpu"), "gpt2")
    model.pause()
    model.steps_allowed.release(2)
    parts = served.replicas[0].stream(GenerateCall([GenerationRequest("a")]))
    await anext(parts)
    await parts.aclose()
    model.resume()
    await served.post("/v1/score", model="m", inputs=["ab"], targets=["c"])
    await served.until("capture", written=1)
    assert [(r["inputs"], r["targets"], r["answer"]) for r in captured(folder)] == [("ab", "c", -2)]


async def test_the_headers_that_a_handler_sees_are_left_out(start, folder):
    runtime = FakeRuntime(lambda parts, headers: {"headers": headers})
    specs = TensorSpec("parts", "string"), TensorSpec("headers", "string")
    runtime.signatures = {
        HANDLER_SIGNATURE: Signature(HANDLER_SIGNATURE, specs, specs[1:], stateful=True)
    }
    served = start(runtime)
    call = handler_call([Part("body", "text/plain", b"hello")], [(b"cookie", b"secret")])
    await served.answer([call])
    await served.until("capture", written=1)
    assert ("hello" in str(captured(folder)), "secret" in str(captured(folder))) == (True, False)


async def test_the_percent_is_the_share_that_is_written(start, folder, monkeypatch):
    served, draws = start(percent=25), iter(np.arange(0.025, 1, 0.05))
    monkeypatch.setattr(capture, "random", type("Draws", (), {"random": lambda: next(draws)}))
    for x in range(20):
        await served.predict(x)
    served.replicas[0].close()
    assert [record["inputs"] for record in captured(folder)] == [0, 1, 2, 3, 4]


async def test_replicas_and_restarts_share_one_cap_and_the_oldest_go(start, folder):
    folder.mkdir(parents=True)
    (folder / "notes.txt").touch()
    for first in (0, 100):
        served = start(replicas=2, max_size="16KiB")
        for x in range(first, first + 100):
            await served.predict(x)
        await served.until("capture", written=100)
        assert 12 * 1024 < stored_bytes(folder) <= 16 * 1024
    kept = [record["inputs"] for record in captured(folder)]
    assert (min(kept) >= 100, max(kept), (folder / "notes.txt").exists()) == (True, 199, True)


async def test_a_request_too_large_for_a_file_is_dropped_whole(start, folder):
    served = start(max_size="16KiB")
    await served.predict(*range(100))
    assert "capture.max_size" in (await served.until("capture", dropped=1))["error"]
    assert not captured(folder)


WRITER = """
import sys
from pathlib import Path
from modelyard.hosting.capture.files import CaptureFiles
files = CaptureFiles(Path(sys.argv[1]), 16384)
for _ in range(300):
    files.append(b'{"inputs": "%s"}\\n' % (sys.argv[2].encode() * 200))
"""


def test_processes_that_write_at_once_keep_to_the_cap_and_to_whole_lines(folder):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder, mark]) for mark in "ab"]
    assert [writer.wait(60) for writer in writers] == [0, 0]
    assert {record["inputs"] for record in captured(folder)} <= {"a" * 200, "b" * 200}
    assert 12 * 1024 < stored_bytes(folder) <= 16 * 1024
    # 600 lines of 215 bytes, nine to a file.
    assert max(folder.glob("*.jsonl")).name == "capture-00000067.jsonl"


def test_a_line_that_a_killed_replica_left_torn_is_removed(folder):
    files = CaptureFiles(folder, 2**20)
    files.append(b'{"inputs": 1}\n')
    with (folder / "capture-00000001.jsonl").open("ab") as file:
        file.write(b'{"inputs": "' + b"x" * 100_000)
    files.append(b'{"inputs": 2}\n')
    assert captured(folder) == [{"inputs": 1}, {"inputs": 2}]


def test_a_write_that_runs_out_of_room_leaves_no_part_of_a_line(folder):
    files = CaptureFiles(folder, 2**40)
    files.append(b'{"inputs": 1}\n')
    # The kernel then takes part of a write and refuses the rest, as it does on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            files.append(b'{"inputs": "%s"}\n' % (b"x" * 2**22))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert captured(folder) == [{"inputs": 1}]


async def test_a_full_disk_fails_no_request_and_capture_resumes(start, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    served = start()
    with monkeypatch.context() as patch:
        patch.setattr("modelyard.hosting.capture.files._append", full)
        assert await served.predict(1) == [2]
        await served.until("capture", failed=1)
        status = await served.status()
    assert (status["state"], status["error"]) == ("ready", None)
    assert f"Capture: Could not write in {folder}: No space left on device." in status["warnings"]
    await served.predict(2)
    await served.until("capture", written=1, error=None)


async def test_a_stuck_disk_holds_up_no_request_and_little_waits(start, monkeypatch):
    go = threading.Event()
    monkeypatch.setattr(CaptureFiles, "append", lambda *_: go.wait(60))
    monkeypatch.setattr(capture, "MOST_WAITING", 5)
    served = start()
    for x in range(8):
        assert await served.predict(x) == [2 * x]
    await served.until("capture", dropped=3, written=0)
    go.set()
    await served.until("capture", dropped=3, written=5)


async def test_a_short_prompts_completion_counts_toward_the_bytes_that_may_wait(start, monkeypatch):
    go = threading.Event()
    monkeypatch.setattr(CaptureFiles, "append", lambda *_: go.wait(60))
    monkeypatch.setattr(capture, "MOST_WAITING_BYTES", 3500)  # Three such calls alone would fit.
    served = start(EngineRuntime(CountingModel(2), ByteTokenizer(), "cpu"), "gpt2")
    for _ in range(3):
        await served.post("/v1/completions", model="m", prompt="a", max_tokens=10)
    dropped = (await served.status())["capture"]["dropped"]
    go.set()
    assert dropped == 1
