"""Files that PyTorch wrote, whole and damaged. make_pytorch_files.py makes them."""

import json
import pickle
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.core.errors import LoadError
from tests.fixtures.pytorch_files import STORED

FORMATS = ["views.bin", "views_old.bin"]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "pytorch_model.bin").write_bytes(content)
        return dict(read_checkpoint(tmp_path))

    return read


@pytest.fixture
def rezipped(tmp_path):
    def rezipped(changes, compression=zipfile.ZIP_STORED):
        with (
            zipfile.ZipFile(STORED / "views.bin") as saved,
            zipfile.ZipFile(tmp_path / "changed.zip", "w", compression) as changed,
        ):
            for name in saved.namelist():
                change = changes.get(name.partition("/")[2], bytes)
                changed.writestr(name, change(saved.read(name)))
        return (tmp_path / "changed.zip").read_bytes()

    return rezipped


@pytest.mark.parametrize("name", [*FORMATS, "views_protocol_4.bin"])
def test_every_view_and_dtype_has_the_values_that_pytorch_gave_it(read, name):
    tensors = read((STORED / name).read_bytes())
    found = {key: [t.dtype.name, list(t.shape), t.tolist()] for key, t in tensors.items()}
    assert found == json.loads((STORED / "views.json").read_text())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_zipped", [True, False])
def test_pickled_code_is_refused_by_name_and_not_run(read, rezipped, tmp_path, protocol, is_zipped):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "made",)

    code = pickle.dumps({"weight": MakesAFile()}, protocol)
    with pytest.raises(LoadError, match=r"names '.*(getattr|touch)'.*never run.*save_pretrained"):
        read(rezipped({"data.pkl": lambda _: code}) if is_zipped else code)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("module.bin", r"names 'torch\.nn\.modules\.linear\.Identity'"),
        ("nested.bin", "not a state dict"),
        ("negated.bin", "not a plain view"),
    ],
)
def test_what_is_not_a_plain_state_dict_is_refused(read, name, message):
    with pytest.raises(LoadError, match=message):
        read((STORED / name).read_bytes())


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_anywhere_is_refused(read, name):
    content = (STORED / name).read_bytes()
    for length in [*range(0, len(content), 13), len(content) - 1]:
        with pytest.raises(LoadError, match=r"Cannot read pytorch_model\.bin: it is cut short"):
            read(content[:length])


@pytest.mark.parametrize("name", FORMATS)
def test_a_changed_byte_gives_tensors_or_a_load_error(read, name):
    content, choices, answered = (STORED / name).read_bytes(), random.Random(0), 0
    for _ in range(400):
        changed = bytearray(content)
        changed[choices.randrange(len(content))] = choices.randrange(256)
        with suppress(LoadError):
            answered += bool(read(changed))
    assert 0 < answered < 400


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data/0": lambda data: data[:-4]}, "'whole' is larger than its storage"),
        ({"byteorder": lambda _: b"big"}, "big-endian"),
        # The shape (2, 6) of `repeated`, whose first stride is 0, becomes (2**31 - 1, 6).
        (
            {
                "data.pkl": lambda data: data.replace(
                    b"K\x02K\x06\x86", b"J\xff\xff\xff\x7fK\x06\x86"
                )
            },
            "'repeated' is larger",
        ),
        # The strides (6, 1) become (-6, 1).
        (
            {
                "data.pkl": lambda data: data.replace(
                    b"K\x06K\x01\x86", b"J\xfa\xff\xff\xffK\x01\x86"
                )
            },
            "not a plain view",
        ),
        # A key of a hundred thousand nested tuples.
        ({"data.pkl": lambda _: b"})" + b"\x85" * 100_000 + b"Ns."}, "not a name or a number"),
    ],
)
def test_a_tensor_never_reaches_outside_its_storage(read, rezipped, changes, message):
    with pytest.raises(LoadError, match=message):
        read(rezipped(changes))


def test_a_compressed_member_is_not_taken_for_values(read, rezipped):
    assert len(read(rezipped({}))) == 15
    with pytest.raises(LoadError, match="not stored as PyTorch stores it"):
        read(rezipped({}, zipfile.ZIP_DEFLATED))


def test_a_file_that_is_replaced_while_it_loads_is_not_misread(read, tmp_path):
    read((STORED / "views.bin").read_bytes())
    checkpoint = read_checkpoint(tmp_path)
    read((STORED / "views_old.bin").read_bytes())
    with pytest.raises(LoadError, match="changed while"):
        checkpoint["whole"]


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(LoadError, match=r"Git LFS pointer.*git lfs pull"):
        read_checkpoint(tmp_path)
