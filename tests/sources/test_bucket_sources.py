import sys
import uuid

import boto3
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from modelyard.core.errors import LoadError
from modelyard.sources.fetch import fetch
from modelyard.sources.versions import list_versions
from tests.fixtures.tfhub_server import tar_gz


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            patch.setenv(name, f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        s3fs.S3FileSystem.clear_instance_cache()
        yield boto3.resource("s3", region_name="us-east-1")
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    return s3.create_bucket(Bucket=uuid.uuid4().hex)


def upload(bucket, files):
    for name, content in files.items():
        bucket.put_object(Key=name, Body=content)


def test_a_folder_is_downloaded_once_and_again_when_it_changes(bucket, contents):
    upload(bucket, {"m/": b"", "m/a": b"1", "m/sub/b": b"2", "m/empty": b"", "m2/c": b"3"})
    source, seen = f"s3://{bucket.name}/m", []
    assert contents(fetch(source)) == {"a": b"1", "sub/b": b"2", "empty": b""}
    fetch(f"{source}/", progress=seen.append)
    assert seen == ["checking the cached copy"]
    upload(bucket, {"m/a": b"9"})
    assert contents(fetch(source))["a"] == b"9"


def test_one_object_is_a_file_or_an_archive(bucket, model, contents):
    upload(bucket, {"m.tgz": tar_gz(model), "m.tflite": b"flat", "m.tflite.old": b"other"})
    assert contents(fetch(f"s3://{bucket.name}/m.tgz")) == contents(model)
    file = fetch(f"s3://{bucket.name}/m.tflite")
    assert (file.name, file.read_bytes()) == ("m.tflite", b"flat")


def test_polling_sees_new_and_changed_versions(bucket, contents):
    upload(bucket, {"m/1/a": b"1", "m/2/a": b"2", "m/1_Pooling/a": b"", "m/5": b"a file"})
    before = list_versions(f"s3://{bucket.name}/m/")
    upload(bucket, {"m/2/a": b"3", "m/3/a": b"4"})
    after = list_versions(f"s3://{bucket.name}/m")
    assert (list(before), list(after)) == ([1, 2], [1, 2, 3])
    assert after[1] == before[1]
    assert after[2].stamp != before[2].stamp
    assert contents(fetch(after[3].source)) == {"a": b"4"}


def test_a_missing_path_or_bucket_is_named(bucket):
    for source in (f"s3://{bucket.name}/absent", "s3://absent/model"):
        with pytest.raises(LoadError, match=f"nothing at {source}"):
            fetch(source)


def test_in_an_outage_the_cached_copy_loads_and_versions_do_not_vanish(bucket, monkeypatch):
    upload(bucket, {"m/1/a": b"1"})
    folder = fetch(f"s3://{bucket.name}/m/1")

    async def fail(*_, **__):
        raise ConnectionError("down")

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", fail)
    monkeypatch.setattr(s3fs.S3FileSystem, "_lsdir", fail)
    assert fetch(f"s3://{bucket.name}/m/1") == folder
    with pytest.raises(LoadError, match="Could not list"):
        list_versions(f"s3://{bucket.name}/m")


@pytest.mark.parametrize(
    ("scheme", "package", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs")]
)
def test_a_missing_driver_is_named_with_its_install_command(monkeypatch, scheme, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(LoadError, match=rf"need {package}.*pip install 'modelyard\[{extra}\]'"):
        fetch(f"{scheme}://bucket/model")
