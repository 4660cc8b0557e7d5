import shutil

import pytest

from modelyard import ModelUnavailable, NotFound
from modelyard.config.pools import parse_pool
from modelyard.hosting.pool.catalog import Catalog


async def test_a_subfolder_that_comes_changes_breaks_and_goes(yard):
    await yard.start()
    yard.write("m", adds=1)
    await yard.until(lambda: "m" in yard.pool.catalog.entries)
    assert await yard.ask("m") == 2

    (yard.folder / "m" / "script.json").write_text('{"name": "m", "ad')
    await yard.until(lambda: yard.report.errors)
    assert await yard.ask("m") == 2

    yard.write("m", adds=10)
    await yard.until(lambda: yard.count("close m"))
    assert (await yard.ask("m"), yard.report.errors) == (11, {})

    shutil.rmtree(yard.folder / "m")
    await yard.until(lambda: yard.count("close m") == 2)
    with pytest.raises(NotFound, match="removed"):
        await yard.ask("m")


async def test_numbered_versions(yard):
    yard.write("m/1", adds=1)
    yard.write("m/2", adds=2)
    (yard.folder / "empty").mkdir()
    await yard.start(each={"type": "scripted", "versions": {"latest": 2}})
    assert [await yard.ask("m", version=one) for one in (None, 1, 2)] == [3, 2, 3]
    yard.write("m/3", adds=3)
    await yard.until(lambda: yard.report.models["m"].host.versions == [2, 3])
    assert await yard.ask("m") == 4
    with pytest.raises(NotFound, match="no version 1"):
        await yard.ask("m", version=1)
    with pytest.raises(ModelUnavailable, match=r"failed to load: .*script\.json"):
        await yard.ask("empty")


def test_types_come_from_files_but_code_never_does(tmp_path):
    files = ["graph/saved_model.pb", "lite/7/m.tflite", "lite/8/.part", "program/model.py"]
    for file in [*files, "notes/a.txt", "my model/m.tflite", ".hidden/m.tflite", "loose.tflite"]:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    catalog = Catalog(parse_pool({"source": str(tmp_path)}))
    catalog.scan()
    types = {name: entry.type for name, entry in catalog.entries.items()}
    assert types == {"graph": "tensorflow", "lite": "tflite", "notes": None, "program": None}
    assert "code runs only where the config names it" in catalog.entries["program"].error
    assert ["'my model' is not served" in warning for warning in catalog.warnings] == [True]


def test_a_subfolder_counts_once_it_stops_changing_and_an_outage_removes_none(tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    catalog = Catalog(parse_pool({"source": str(folder)}))
    catalog.scan()
    (folder / "m").mkdir()
    for size in range(3):
        (folder / "m" / "m.tflite").write_bytes(b"x" * size)
        catalog.scan()
        assert not catalog.entries
    catalog.scan()
    assert catalog.entries["m"].type == "tflite"
    folder.rename(tmp_path / "unmounted")
    catalog.scan()
    assert list(catalog.entries) == ["m"]
    assert "Could not list" in catalog.error
