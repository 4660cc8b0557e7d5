import gzip
import pickle
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from modelyard import ConfigError
from modelyard.offline.inputs import open_inputs


def texts(*patterns):
    files = open_inputs([str(pattern) for pattern in patterns], required_keys=["inputs"])
    return [record.fields["inputs"] for file in files for record in file.records()]


def test_each_pattern_is_sorted_and_no_file_is_read_twice(tmp_path):
    for name in ("c", "a", "b", "z[1]"):
        (tmp_path / f"{name}.txt").write_text(name)
    assert texts(tmp_path / "z[1].txt", tmp_path / "*.txt") == ["z[1]", "a", "b", "c"]


def test_every_pattern_must_match_a_file(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(ConfigError, match=r"No file matches .*\*\.csv"):
        texts(tmp_path / "a.txt", tmp_path / "*.csv")
    with pytest.raises(ConfigError, match="is a folder"):
        texts(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.CSV-00000-of-00002.gz", "inputs\na\n"),
        ("a.csv.gz-00000-of-00002", "inputs\na\n"),
        ("a.jsonl", gzip.compress(b'{"inputs": "a"}', mtime=0)),
        ("part-0", '{"inputs": "a"}'),
        ("excel.txt", "id\tinputs\r\n1\ta\r\n".encode("utf-16")),
    ],
)
def test_the_format_is_told_from_name_and_content(inputs, name, content):
    assert inputs(name, content) == ["a"]


def test_a_named_format_is_not_second_guessed(inputs):
    assert inputs("a.csv", "id\tinputs\n", format="text") == ["id\tinputs"]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "txt", "tfrecord"])
def test_an_empty_file_has_no_records(read, extension):
    assert read(f"a.{extension}", "") == []


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.en", "a\n", {}, "--format"),
        ("a.csv", b"PK\x03\x04", {}, "Excel workbook"),
        ("a.txt", bytes(100), {}, "not text"),
        ("a.txt", "a\n", {"format": "xml"}, "--format: expected one of"),
        ("a.txt", "a\n", {"encoding": "base64"}, "--encoding"),
        ("a.csv", "a\n", {"delimiter": "ab"}, "--delimiter"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, name, content, options, message):
    with pytest.raises(ConfigError, match=message):
        read(name, content, **options)


def test_the_fingerprint_follows_the_content_alone(tmp_path):
    for name, content in {"a": "same", "b": "same", "c": "sane"}.items():
        (tmp_path / f"{name}.txt").write_text(content)
    a, b, c = (file.fingerprint() for file in open_inputs([f"{tmp_path}/*"], required_keys=[]))
    assert a == b != c


def test_a_file_can_be_pickled_and_read_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("inputs\na\n")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(open_inputs(["a.csv"], required_keys=["inputs"])[0])
    monkeypatch.chdir(tmp_path.parent)
    [record] = pickle.loads(pickled).records()
    assert (record.file, record.fields) == ("a.csv", {"inputs": "a"})


def test_a_failure_to_read_is_raised_and_is_not_a_bad_record(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    [file] = open_inputs([f"{tmp_path}/a.txt"], required_keys=[])
    (tmp_path / "a.txt").unlink()
    with pytest.raises(ConfigError, match="Could not read"):
        list(file.records())


@pytest.mark.parametrize("extension", ["jsonl", "csv", "txt"])
def test_a_file_is_never_held_in_memory(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    path.write_text("inputs\n" + f'{{"inputs": "{"a" * 5000}"}}\n' * 2000)
    tracemalloc.start()
    try:
        count = sum(1 for _ in open_inputs([str(path)], required_keys=[])[0].records())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count >= 2000
    assert peak < path.stat().st_size / 5


def test_a_bucket_is_globbed_and_read(tmp_path, monkeypatch, request):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    s3fs.S3FileSystem.clear_instance_cache()
    request.addfinalizer(s3fs.S3FileSystem.clear_instance_cache)
    pq.write_table(pa.table({"inputs": ["b"]}), tmp_path / "b")
    bucket = boto3.resource("s3", region_name="us-east-1").create_bucket(Bucket="job-inputs")
    bucket.put_object(Key="in/b.parquet", Body=(tmp_path / "b").read_bytes())
    bucket.put_object(Key="in/a.csv.gz", Body=gzip.compress(b"inputs\na\n"))
    assert texts("s3://job-inputs/in/*") == ["a", "b"]
    with pytest.raises(ConfigError, match="No file matches"):
        texts("s3://job-inputs/in/c.csv")


def test_a_url_is_read_and_its_signature_is_never_shown(tmp_path, request):
    lines = [f"line {number}" for number in range(20_000)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    root = f"http://127.0.0.1:{server.server_port}"
    assert texts(f"{root}/a.txt?signature=secret") == lines
    with pytest.raises(ConfigError, match=r"Could not read .*b\.txt") as refusal:
        texts(f"{root}/b.txt?signature=secret")
    assert "secret" not in str(refusal.value)


def test_a_missing_driver_names_its_extra(monkeypatch):
    def not_installed(*arguments, **options):
        raise ImportError("gcsfs")

    monkeypatch.setattr(fsspec, "url_to_fs", not_installed)
    with pytest.raises(ConfigError, match=r"modelyard\[gcs\]"):
        texts("gs://bucket/a.csv")
