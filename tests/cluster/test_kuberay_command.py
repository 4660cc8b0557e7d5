import json
import re
import shlex

import pytest
import yaml
from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
from ray.serve.schema import ServeDeploySchema
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.config.file import ConfigFile
from modelyard.config.schema import parse_config
from modelyard.runtimes.mxnet.native.environment import CUDA_PYTHON_VARIABLE, PYTHON_VARIABLE
from modelyard.serve.placement import model_options
from tests.fixtures.cluster import config_of_applications, config_with, models_of, shipped_config
from tests.fixtures.isolation import REPOSITORY

CLUSTER = REPOSITORY / "cluster"
GENERATE = (CLUSTER / "kubernetes/generate").read_text().replace("\\\n", "")
MODEL = {"type": "gpt2", "source": "hf://openai-community/gpt2"}


@pytest.fixture
def kuberay(tmp_path):
    def run(*options, config=None, **args):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(config or config_with(**{"models": {"m": MODEL}, **args})))
        return CliRunner().invoke(app, ["kuberay", str(path), *options])

    return run


def parts(result):
    """The Ray cluster and the Serve config, whose keys KubeRay sorts on their way to Ray."""
    assert result.exit_code == 0, result.output
    spec = yaml.safe_load(result.stdout)["spec"]
    config = json.loads(json.dumps(yaml.safe_load(spec["serveConfigV2"]), sort_keys=True))
    ServeDeploySchema.model_validate(config)
    return spec["rayClusterConfig"], config


def args_of(config):
    return parse_config(config["applications"][0]["args"] | {"models": models_of(config)})


def container(group):
    return group["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    "path", sorted(CLUSTER.rglob("rayservice.yaml")), ids=lambda p: p.parent.name
)
def test_a_committed_service_is_what_the_command_prints(path, monkeypatch):
    monkeypatch.chdir(CLUSTER / "kubernetes")
    target = path.relative_to(CLUSTER / "kubernetes")
    (command,) = re.findall(rf"^\$modelyard (.*)>{target}$", GENERATE, re.MULTILINE)
    result = CliRunner().invoke(app, command.split())
    assert result.stdout == path.read_text(), "Run cluster/kubernetes/generate."
    assert not result.stderr


def test_pipelines_mean_the_same_after_kuberay_has_sorted_their_keys(kuberay):
    config = parts(kuberay(config=shipped_config()))[1]
    assert args_of(config).pipelines == args_of(shipped_config()).pipelines


def test_a_model_asks_for_resources_even_when_there_is_no_worker_yet(kuberay):
    config = args_of(parts(kuberay())[1])
    options = model_options(config.models["m"], config, resources={})["ray_actor_options"]
    assert (options["num_cpus"], options["num_gpus"]) == (1, 0)


def test_pods_fit_the_largest_replica_and_groups_fit_an_update(kuberay):
    models = {
        "wide": {**MODEL, "cpus": 6.5, "max_replicas": 5},
        "split": {**MODEL, "gpus": 2, "partitions": 2},
        "shared": {**MODEL, "gpus": 0.5, "max_replicas": 4},
    }
    cpu, gpu = parts(kuberay("--gpu-image", "mine", models=models))[0]["workerGroupSpecs"]
    assert (container(cpu)["resources"]["limits"]["cpu"], cpu["maxReplicas"]) == (7, 10)
    assert (container(gpu)["resources"]["limits"]["nvidia.com/gpu"], gpu["maxReplicas"]) == (2, 8)
    assert (container(gpu)["image"], gpu["minReplicas"]) == ("mine", 0)


def hashed_part(cluster):
    """Without the limits, as in KubeRay's GenerateHashWithoutReplicasAndWorkersToDelete."""
    muted = {"minReplicas": None, "maxReplicas": None}
    return cluster | {"workerGroupSpecs": [group | muted for group in cluster["workerGroupSpecs"]]}


def test_limits_that_kuberay_leaves_as_they_were_still_hold_every_replica(kuberay):
    clusters = {
        pods: parts(kuberay(models={"m": {**MODEL, "cpus": 4, "max_replicas": pods}}))[0]
        for pods in range(1, 10)
    }
    in_place = [
        (running, needed)
        for running in clusters
        for needed in clusters
        if hashed_part(clusters[running]) == hashed_part(clusters[needed])
    ]
    assert (5, 6) in in_place
    for running, needed in in_place:
        assert clusters[running]["workerGroupSpecs"][0]["maxReplicas"] >= needed


def test_the_gpu_overlay_replaces_a_cluster_of_the_base():
    base, gpu = (
        yaml.safe_load((CLUSTER / f"kubernetes/{name}/rayservice.yaml").read_text())["spec"]
        for name in ("base", "overlays/gpu")
    )
    assert hashed_part(base["rayClusterConfig"]) != hashed_part(gpu["rayClusterConfig"])


def test_no_pod_has_serve_buffer_its_log(kuberay):
    """Either variable would keep warnings in memory, where they are lost with the replica."""
    manifest = kuberay().stdout
    assert "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH" in manifest
    assert not re.search("RAY_SERVE_(THROUGHPUT_OPTIMIZED|REQUEST_PATH_LOG_BUFFER_SIZE)", manifest)


def test_the_cuda_image_looks_for_the_driver_where_gke_mounts_it():
    dockerfile = (CLUSTER / "docker/Dockerfile.cuda").read_text()
    assert re.search(r"^ +LD_LIBRARY_PATH=/usr/local/nvidia/lib64\b", dockerfile, re.MULTILINE)


def test_every_pod_needs_keys_and_no_probe_asks_about_models(kuberay):
    cluster, _ = parts(kuberay("--name", "mine"))
    assert cluster["authOptions"] == {"mode": "token"}
    for ray in map(container, [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]):
        (keys,) = (variable for variable in ray["env"] if variable["name"] == "MODELYARD_API_KEYS")
        assert keys["valueFrom"] == {"secretKeyRef": {"name": "mine-keys", "key": "keys"}}
        paths = {ray[probe]["httpGet"]["path"] for probe in ("readinessProbe", "livenessProbe")}
        assert paths <= {"/api/healthz", "/-/healthz"}
        assert ray["livenessProbe"]["httpGet"]["port"] == DEFAULT_DASHBOARD_AGENT_LISTEN_PORT


def test_the_service_has_serves_ports(kuberay):
    cluster, config = parts(kuberay())
    head = container(cluster["headGroupSpec"])
    ports = {port["name"]: port["containerPort"] for port in head["ports"]}
    assert config["http_options"] == {"host": "0.0.0.0", "port": ports["serve"]}
    assert config["grpc_options"]["port"] == ports["serve-grpc"]


def test_any_config_gets_the_fast_path_and_the_address_of_the_cluster_that_it_replaces(kuberay):
    config = config_with(models={"m": MODEL})
    config["controller_options"] = {"runtime_env": {"env_vars": {"MINE": "1"}}}
    config["applications"][0]["route_prefix"] = "/team"
    config = parts(kuberay("--name", "yard", config=config))[1]
    assert config["controller_options"]["runtime_env"]["env_vars"] == {
        "MINE": "1",
        "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH": "modelyard.controller.set_up",
        "MODELYARD_LIVE_URL": "http://yard-serve-svc:8000/team",
    }


def test_both_forms_keep_their_form_and_get_the_same_pods(kuberay):
    models = {"a": {**MODEL, "cpus": 6}, "b": {**MODEL, "source": "/models/b"}}
    bound, bound_config = parts(kuberay(models=models))
    alone, alone_config = parts(result := kuberay(config=config_of_applications(models)))
    assert (alone, models_of(alone_config)) == (bound, models_of(bound_config))
    assert [len(config["applications"]) for config in (bound_config, alone_config)] == [1, 3]
    assert "b.args.source: '/models/b' is a local path" in result.stderr


def test_with_redis_two_ingress_replicas_run_on_workers(kuberay):
    cluster, config = parts(kuberay("--redis", "redis:6379"))
    ingress = args_of(config).ingress
    assert cluster["gcsFaultToleranceOptions"]["redisAddress"] == "redis:6379"
    assert (ingress.placement, ingress.min_replicas) == ("anywhere", 2)
    assert ingress.cpus > float(cluster["headGroupSpec"]["rayStartParams"]["num-cpus"])


def test_an_ingress_on_the_head_asks_for_no_cpu_since_the_head_offers_none(kuberay):
    result = kuberay(ingress={"cpus": 2})
    assert not args_of(parts(result)[1]).ingress.cpus
    assert "args.ingress.cpus: left out" in result.stderr


def test_a_local_path_is_kept_with_a_warning(kuberay):
    result = kuberay(models={"m": {"type": "onnx", "source": "/models/absent", "hooks": "a.py"}})
    assert args_of(parts(result)[1]).models["m"].source == "/models/absent"
    assert "args.models.m.source: '/models/absent' is a local path" in result.stderr
    assert "args.models.m.hooks: 'a.py' is a local path" in result.stderr


def test_names_that_go_reads_as_booleans_or_numbers_are_quoted(kuberay):
    result = kuberay(models={"y": MODEL, "1e3": MODEL})
    assert '"y":' in result.stdout
    assert '"1e3":' in result.stdout


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        (["--name", "My_Models"], {}, "--name: expected"),
        (["--image", ""], {}, "--image: expected"),
        (["--redis", "redis://:secret@host:6379"], {}, "password goes in a Secret"),
        ([], {"models": {"m": {**MODEL, "gpu": 1}}}, "args.models.m.gpu: unknown key"),
    ],
)
def test_a_mistake_is_named_and_prints_no_manifest(kuberay, options, args, message):
    result = kuberay(*options, **args)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_the_gpu_config_has_the_shipped_models_and_one_card_holds_them_through_an_update():
    gpu, cpu = (
        ConfigFile.read(CLUSTER / "serve_config.gpu.yaml").cluster(),
        args_of(shipped_config()),
    )
    assert [m.source for m in gpu.models.values()] == [m.source for m in cpu.models.values()]
    assert gpu.pipelines == cpu.pipelines
    assert all(model.gpus for model in gpu.models.values())
    assert 2 * sum(model.gpus for model in gpu.models.values()) == pytest.approx(1)


def test_the_jobs_command_runs_and_its_ray_is_the_services(kuberay, tmp_path):
    job = yaml.safe_load((CLUSTER / "kubernetes/job/rayjob.yaml").read_text())["spec"]
    assert job["rayClusterSpec"]["rayVersion"] == parts(kuberay())[0]["rayVersion"]
    (tmp_path / "questions.csv").write_text("id,text\n1,My new card has not arrived\n")
    _, *command = shlex.split(job["entrypoint"].replace("/data", str(tmp_path)))
    result = CliRunner().invoke(app, [*command, "--workers", "0"])
    assert result.exit_code == 0, result.output
    assert any("card_arrival" in path.read_text() for path in tmp_path.glob("results/*.jsonl*"))


@pytest.mark.parametrize(
    ("flavour", "variables"),
    [("cpu", [PYTHON_VARIABLE]), ("cuda", [PYTHON_VARIABLE, CUDA_PYTHON_VARIABLE])],
)
def test_an_image_has_the_pods_user_and_names_its_prebuilt_mxnet(kuberay, flavour, variables):
    dockerfile = (CLUSTER / f"docker/Dockerfile.{flavour}").read_text()
    pod = parts(kuberay())[0]["headGroupSpec"]["template"]["spec"]
    assert f"\nUSER {pod['securityContext']['runAsUser']}\n" in dockerfile
    assert f"cluster/docker/install /opt/modelyard {flavour}\n" in dockerfile
    assert all(f"{variable}=/opt/modelyard/mxnet" in dockerfile for variable in variables)
