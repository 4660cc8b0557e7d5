import json

from typer.testing import CliRunner

from modelyard.cli.main import app


def level_of(cluster, arguments):
    words = ["bench", *arguments.split(), "--url", cluster.url, "--warmup", "0", "--json"]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    (level,) = json.loads(result.stdout)["levels"]
    return level


def test_bench_reads_the_batch_size_that_the_replica_ran(cluster):
    level = level_of(cluster, "intent --concurrency 1 --requests 20 --rows 3")
    assert (level["answers"], level["errors"], level["replicas"] > 0) == (20, {}, True)
    # An earlier test's last batches may be posted late, and be counted with these.
    assert level["batch_size"] > 1
    assert 0 < level["server_ms"]["compute"] < level["latency_ms"]["mean"]


def test_bench_counts_a_language_models_tokens_and_misses_its_prefix_cache(cluster):
    level = level_of(cluster, "gpt2 --rate 20 --requests 3 --words 40 --max-tokens 4")
    assert level["tokens"]["completion"] == 12
    assert (level["tokens"]["prompt"] >= 120, level["tokens"]["cached"]) == (True, 0)
    assert level["first_token_ms"]["p50"] <= level["latency_ms"]["p50"]
