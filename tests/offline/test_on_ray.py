"""The command on real Ray, with a tiny GPT-2 that samples."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from modelyard.offline import infer
from tests.fixtures.cluster import BIN, wait_until
from tests.fixtures.gpt2 import write_tiny_gpt2
from tests.fixtures.offline_jobs import (
    contents,
    finished_chunks,
    read_records,
    write_config,
    write_records,
)

RECORDS = 480
OPTIONS = {"temperature": 1.0, "max_tokens": 60, "batch_size": 4, "checkpoint_period": 4}
COMMAND = [BIN / "modelyard", "infer", "--model=tiny", "--mode=predict", "--input=in.jsonl"]
COMMAND += [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the output of an unbroken run, made without Ray."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "tiny").mkdir()
    write_tiny_gpt2(folder / "tiny")
    write_config(folder, tiny={"type": "gpt2", "source": "tiny"})
    write_records(folder / "in.jsonl", ["the" * (number % 5) for number in range(RECORDS)])
    with contextlib.chdir(folder):
        infer("tiny", "predict", "in.jsonl", "unbroken", workers=0, **OPTIONS)
    return folder


@contextlib.contextmanager
def running(folder, *options):
    ray_folder = tempfile.mkdtemp(prefix="ray")  # short, for Ray's socket paths
    environment = {**os.environ, "RAY_TMPDIR": ray_folder, "RAY_ADDRESS": "local"}
    with (folder / "log").open("w") as log:
        job = psutil.Popen(
            [*COMMAND, *options], cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT
        )
    try:
        yield job
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            job.kill()
        job.wait()
        shutil.rmtree(ray_folder, ignore_errors=True)


def wait_for_chunks(job, output, count):
    def reached():
        assert job.poll() is None, (output.parent / "log").read_text()
        return len(finished_chunks(output)) >= count

    wait_until(reached, what=f"Chunk {count}")


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def title(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def test_equal_prompts_are_sampled_apart(folder):
    records = read_records(folder / "unbroken/infer-predict.jsonl-00000-of-00001")
    assert len({record["prediction"] for record in records}) > RECORDS * 0.9


def test_a_job_survives_its_own_kill_and_its_workers_and_writes_the_same_bytes(folder):
    output = folder / "broken"
    with running(folder, "--output-dir=broken") as job:
        wait_for_chunks(job, output, 1)
        ray_processes = job.children(recursive=True)
        job.kill()
    wait_until(lambda: not any(map(is_alive, ray_processes)), 20, "The end of the job's Ray")
    kept = len(finished_chunks(output))
    assert kept < RECORDS / 16 - 3, "the job was too quick to be killed twice"

    with running(folder, "--output-dir=broken") as job:
        wait_for_chunks(job, output, kept + 1)
        names = ("ray::MapWorker", "ray::Feed")
        actors = [p for p in job.children(recursive=True) if title(p).startswith(names)]
        assert len(actors) == 2
        for actor in actors:
            actor.kill()
        assert job.wait(200) == 0, (folder / "log").read_text()

    assert f"{16 * kept} were finished by an earlier run" in (folder / "log").read_text()
    assert contents(output) == contents(Path(folder, "unbroken"))
