import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from modelyard.core.errors import LoadError
from modelyard.sources import uri
from modelyard.sources.fetch import fetch
from modelyard.sources.versions import list_versions


def write_tar(path, *members):
    """Each member is (name, bytes), or (name, type, link's target)."""
    with tarfile.open(path, "w") as archive:
        for name, *rest in members:
            member = tarfile.TarInfo(name)
            if len(rest) == 1:
                member.size = len(rest[0])
                archive.addfile(member, io.BytesIO(rest[0]))
            else:
                member.type, member.linkname = rest
                archive.addfile(member)
    return str(path)


def write_zip(path, *members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return str(path)


def test_a_folder_or_a_file_is_used_where_it_is(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    assert fetch("model") == model
    assert fetch("model/saved_model.pb") == model / "saved_model.pb"
    with pytest.raises(LoadError, match=f"no file or folder at {model}s"):
        fetch("models")


def test_an_example_is_a_folder_of_the_package():
    assert fetch("example://banking77") == Path(uri.__file__).parents[1] / "examples/banking77"


@pytest.mark.parametrize("form", ["tar", "gztar", "zip"])
@pytest.mark.parametrize("top_folder", [True, False])
def test_an_archive_is_known_by_its_content(model, tmp_path, contents, form, top_folder):
    root = (model.parent, model.name) if top_folder else (model,)
    archive = Path(shutil.make_archive(tmp_path / "packed", form, *root))
    assert contents(fetch(str(archive.rename(tmp_path / "model.mar")))) == contents(model)


def test_a_model_that_ends_in_a_zip_is_no_archive(tmp_path):
    file = Path(write_zip(tmp_path / "model.tflite", ("labels.txt", b"cat")))
    file.write_bytes(b"\x1c\0\0\0TFL3" + file.read_bytes())
    assert fetch(str(file)) == file


def test_archives_from_macos_and_windows_unpack_alike(tmp_path, contents):
    mac = write_zip(tmp_path / "mac", ("m/a", b"1"), ("__MACOSX/m/._a", b""), (".DS_Store", b""))
    windows = write_zip(tmp_path / "windows", ("m\\", b""), ("m\\a", b"1"))
    assert contents(fetch(mac)) == contents(fetch(windows)) == {"a": b"1"}


@pytest.mark.parametrize("write", [write_tar, write_zip])
@pytest.mark.parametrize("name", ["../../../../../escaped", "{tmp}/escaped", "a/../../escaped"])
def test_nothing_is_written_outside_the_folder(tmp_path, write, name):
    with pytest.raises(LoadError, match="outside the model's folder"):
        fetch(write(tmp_path / "archive", (name.format(tmp=tmp_path), b"x")))
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_that_lead_out_and_devices_are_refused(tmp_path, model, kind):
    with pytest.raises(LoadError, match="'odd' is a link or a device"):
        fetch(write_tar(tmp_path / "archive", ("odd", kind, str(model / "saved_model.pb"))))


def test_a_link_inside_becomes_a_copy_that_counts_against_the_limit(tmp_path, contents):
    archive = write_tar(tmp_path / "archive", ("a", b"12345"), ("b", tarfile.SYMTYPE, "a"))
    with pytest.raises(LoadError, match="more than 9 bytes"):
        fetch(archive, max_unpacked_bytes=9)
    assert contents(fetch(archive)) == {"a": b"12345", "b": b"12345"}


@pytest.mark.parametrize("write", [write_tar, write_zip])
def test_the_size_limit_names_its_setting_and_leaves_nothing(tmp_path, cache, contents, write):
    archive = write(tmp_path / "archive", ("a", bytes(600)), ("b", bytes(400)))
    with pytest.raises(LoadError, match=r"more than 999 bytes.*limits\.max_unpacked_bytes"):
        fetch(archive, max_unpacked_bytes=999)
    assert {Path(name).name for name in contents(cache)} <= {"lock"}
    assert len(contents(fetch(archive, max_unpacked_bytes=1000))) == 2


@pytest.mark.parametrize(
    ("form", "kept"), [("tar", 1536), ("tar", 4000), ("gztar", -4), ("gztar", 90), ("zip", -30)]
)
def test_a_cut_archive_is_refused(model, tmp_path, form, kept):
    archive = Path(shutil.make_archive(tmp_path / "packed", form, model))
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(LoadError, match="cannot be unpacked"):
        fetch(str(archive))


def test_a_tar_cut_between_members_is_refused(tmp_path):
    archive = write_tar(tmp_path / "archive", ("a", b"1"), ("b", b"2"))
    os.truncate(archive, 1024)
    with pytest.raises(LoadError, match="cut short"):
        fetch(archive)


def test_a_changed_archive_is_unpacked_again_and_the_last_two_are_kept(tmp_path):
    folders = []
    for content in (b"1", b"2", b"3"):
        archive = write_tar(tmp_path / "archive", ("a", content))
        os.utime(archive, (int(content), int(content)))
        folders.append(fetch(archive))
        assert (folders[-1] / "a").read_bytes() == content
    assert [folder.exists() for folder in folders] == [False, True, True]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ftp://host/model", r"unknown scheme 'ftp://'.*hf://, s3://"),
        ("example://banking", "unknown example 'banking'.*banking77"),
        ("example://../core", "unknown example"),
        ("hf://org/name/file", r"expected hf://ORG/NAME"),
        ("https://", "valid host"),
        ("https://user:se/cret@host/model", r"in 'https://host/model'"),
        ("s3://key:secret@bucket/model", r"got 's3://bucket/model'"),
        (" ", "expected a path"),
    ],
)
def test_a_source_that_cannot_exist_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        uri.check_source(source)


def test_only_paths_are_local():
    sources = ["model", "/a/b", "~/a", "a/http://b", "hf://a/b", "S3://a", "example://banking77"]
    assert [uri.is_local(source) for source in sources] == [True] * 4 + [False] * 3


def test_only_numbered_folders_are_versions(model, tmp_path):
    base = tmp_path / "base"
    for name in ("10", "00000123", "2", "1_Pooling", "3.tmp", "²"):
        shutil.copytree(model, base / name)
    (base / "4").write_text("a file")
    versions = list_versions(str(base))
    assert list(versions) == [2, 10, 123]
    assert fetch(versions[123].source) == base / "00000123"
    # No locale can spell the last name, as an ASCII one cannot spell an accent.
    for source in (model, base / "4", tmp_path / "absent", "hf://org/name", "/models/\ud800"):
        assert list_versions(str(source)) == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_bytes(b"shorter"),
        lambda file: file.rename(file.with_name("other")),
        lambda file: os.utime(file, (1, 1)),
        Path.unlink,
    ],
)
def test_a_stamp_changes_with_its_own_files_alone(model, tmp_path, change):
    base = tmp_path / "base"
    for name in "12":
        shutil.copytree(model, base / name)
    before = list_versions(str(base))
    change(base / "2/variables/data")
    after = list_versions(str(base))
    assert after[1] == before[1]
    assert after[2].stamp != before[2].stamp
