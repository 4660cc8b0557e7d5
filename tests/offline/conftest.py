import pytest

from modelyard.generation.runtime import EngineRuntime
from modelyard.offline import infer, worker
from tests.fixtures.offline_jobs import write_config, write_records
from tests.fixtures.toy_model import ByteTokenizer, CountingModel


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs a job without Ray, in chunks of four records.

    Model `letters` is the toy model, which goes on from "w" with "xyz". Model `tensors` is
    whichever runtime the test gives.
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "weights").write_text("1")
    write_config(
        tmp_path,
        letters={"type": "gpt2", "source": "model"},
        tensors={"type": "tensorflow", "source": "model"},
    )
    write_records(tmp_path / "in.jsonl", [f"{number} w" for number in range(10)])

    def run(mode="predict", inputs="in.jsonl", output_dir="out", runtime=None, **options):
        def load(config, *_):
            return runtime or EngineRuntime(CountingModel(2), ByteTokenizer(), "cpu")

        monkeypatch.setattr(worker, "load_runtime", load)
        defaults = {"workers": 0, "batch_size": 2, "checkpoint_period": 2}
        if not runtime and mode.startswith("predict"):
            defaults["max_tokens"] = 30
        model = "tensors" if runtime else "letters"
        return infer(model, mode, inputs, output_dir, **defaults | options)

    return run
