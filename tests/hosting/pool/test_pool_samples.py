from tests.fixtures.offline_jobs import read_records
from tests.fixtures.pool_worker import WAIT


async def test_a_pools_model_has_a_shadow_and_a_capture_of_its_own(yard):
    yard.write("m/1", adds=1)
    yard.write("m/2", adds=2)
    yard.write("plain", adds=5)
    samples = {"shadow": {"version": 2, "percent": 100}, "capture": {"path": str(yard.scratch)}}
    await yard.start(each={"type": "scripted", **samples})
    assert (await yard.ask("m"), await yard.ask("plain")) == (2, 6)

    def host(name):
        return yard.report.models[name].host

    await yard.until(lambda: host("m").shadow.differed == host("m").capture.written == 1)
    assert "Version 2 is not in" in host("plain").shadow.error
    (record,) = read_records(yard.scratch / "m" / "capture-00000001.jsonl")
    assert (record["inputs"], record["answer"]) == (1, {"y": 2})


async def test_a_hung_copy_does_not_keep_a_pool_from_unloading_its_model(yard):
    yard.write("m/1", never_waits=True)
    yard.write("m/2")
    await yard.start(each={"type": "scripted", "shadow": {"version": 2, "percent": 100}})
    assert await yard.ask("m", WAIT) == WAIT + 1
    await yard.until(lambda: yard.count("wait m/2"))
    yard.write("m/3")
    await yard.until(lambda: yard.count("close m/1"))
    assert not yard.count("close m/2")
    yard.go()
    await yard.until(lambda: yard.count("close m/2"))
