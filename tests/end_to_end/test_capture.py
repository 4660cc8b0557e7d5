from modelyard.offline.inputs import open_inputs
from tests.fixtures.cluster import wait_until


def test_a_replica_captures_beside_the_config_and_reports_it(cluster):
    answer = cluster.post("/v1/models/half:predict", instances=[1234.5])["predictions"][0]
    wait_until(lambda: cluster.status()["half"]["capture"]["written"])

    def records():
        files = open_inputs([str(cluster.folder / "captures" / "half")], required_keys=["inputs"])
        every = (record.fields for file in files for record in file.records())
        return [fields for fields in every if fields.get("inputs") == 1234.5]

    (record,) = wait_until(records, 30)
    assert list(record["answer"].values()) == [answer]
