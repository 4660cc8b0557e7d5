"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import os
from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli import check_mxnet, infer, kuberay
from modelyard.cli.bench import options as bench
from modelyard.cli.compare import command as compare
from modelyard.cli.failures import reported_failures
from modelyard.export.tflite.settings import Quantization, Settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
export = typer.Typer(
    no_args_is_help=True,
    help="Convert a model to another format.",
    epilog="Example: modelyard export savedmodel module.tar.gz models/encoder",
)
app.add_typer(export, name="export")

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="A Ray Serve config file.")]
Source = Annotated[str, typer.Argument(metavar="SOURCE", help="A path, an archive or a URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DEFAULT_CONFIG = Path("serve_config.yaml")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"modelyard {version('modelyard')}, with Ray {version('ray')}")
        raise typer.Exit


@app.callback(epilog="Example: modelyard init && modelyard up")
def modelyard(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """One Ray Serve cluster for TensorFlow, JAX and MXNet models."""
    # It warns that PyTorch is absent, which only its own models need.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


@app.command(epilog="Example: modelyard init --from-tf-serving /models/models.config")
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")] = Path(),
    from_tf_serving: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Translate TF Serving's model config.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a serve_config.yaml."""
    from modelyard.cli.init import write_config

    with reported_failures():
        notes = write_config(folder / DEFAULT_CONFIG, from_tf_serving, force)
    for note in notes:
        typer.echo(note, err=True)
    typer.echo(f"Wrote {folder / DEFAULT_CONFIG}. Start it with `modelyard up`, in that folder.")


@app.command(epilog="Example: modelyard up serve_config.yaml")
def up(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Run the cluster on this machine until Ctrl-C, with checks and a progress report."""
    from modelyard.cli.up.command import run_cluster

    with reported_failures():
        run_cluster(config)


@app.command(epilog="Example: modelyard check serve_config.yaml --json")
def check(config: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Report every mistake in a config, without starting Ray."""
    from modelyard.cli.check import check_and_report

    with reported_failures():
        check_and_report(config, as_json)


@app.command(epilog="Example: modelyard deploy serve_config.yaml --address http://head:8265")
def deploy(
    config: ConfigPath = DEFAULT_CONFIG,
    address: Annotated[
        str, typer.Option(metavar="URL", envvar="RAY_DASHBOARD_ADDRESS", help="Ray's dashboard.")
    ] = "http://127.0.0.1:8265",
    url: Annotated[
        str | None,
        typer.Option(help="The models' address.", show_default="that host, at Serve's port"),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the models.")] = 1800,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it changes.")] = False,
) -> None:
    """Apply a config to a running cluster, and wait. Exits with 1 if a model fails."""
    from modelyard.cli.deploy.command import deploy_config

    with reported_failures():
        deploy_config(config, address, url, timeout, dry_run)


@app.command(epilog="Example: modelyard split serve_config.yaml > split.yaml")
def split(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print a config with one application for each model, so that each changes alone."""
    from modelyard.cli.split import split_config

    with reported_failures():
        text, notes = split_config(config)
    for note in notes:
        typer.echo(f"Warning: {note}", err=True)
    typer.echo(text, nl=False)


@app.command(epilog="Example: MODELYARD_API_KEY=... modelyard status --url http://head:8000 --json")
def status(
    url: Annotated[
        str, typer.Option(envvar="MODELYARD_URL", help="The cluster's address.")
    ] = "http://127.0.0.1:8000",
    as_json: AsJson = False,
) -> None:
    """Show each model's state. Exits with 3 unless all are ready or sleeping."""
    from modelyard.cli.status import show_status

    with reported_failures():
        show_status(url, as_json)


@app.command(epilog="Example: modelyard inspect hf://openai-community/gpt2")
def inspect(source: Source, as_json: AsJson = False) -> None:
    """Show a model's type, signatures and shapes, with a config entry and a request to try."""
    from modelyard.cli.inspect import inspect_and_report

    with reported_failures():
        inspect_and_report(source, as_json)


app.command(epilog=bench.EXAMPLE)(bench.bench)
app.command(epilog=check_mxnet.EXAMPLE)(check_mxnet.check_mxnet)
app.command(epilog=compare.EXAMPLE)(compare.compare)
app.command(epilog=infer.EXAMPLE)(infer.infer)
app.command(epilog=kuberay.EXAMPLE)(kuberay.kuberay)


@export.command(
    epilog="Example: modelyard export savedmodel "
    "https://tfhub.dev/google/universal-sentence-encoder/2 models/use"
)
def savedmodel(
    source: Source,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of numbered versions.")],
) -> None:
    """Turn a TF Hub handle or module into the next version of a standard servable."""
    from modelyard.cli.export import export_and_report

    with reported_failures():
        export_and_report(source, folder)


@export.command(
    epilog="Example: modelyard export tflite hf://openai-community/gpt2 models/gpt2/gpt2-64.tflite"
)
def tflite(
    source: Source,
    target: Annotated[Path, typer.Argument(metavar="OUT.tflite", help="The file to write.")],
    length: Annotated[int, typer.Option(min=1, help="Tokens in a window.")] = Settings.length,
    batch: Annotated[int, typer.Option(min=1, help="Windows in a call.")] = Settings.batch,
    quantize: Annotated[Quantization, typer.Option(help="Smaller weights.")] = Settings.quantize,
    kv_cache: Annotated[
        bool, typer.Option("--kv-cache", help="Write prefill and decode signatures.")
    ] = False,
) -> None:
    """Write a GPT-2 as a .tflite file, checked against the JAX model, and its tokenizer."""
    from modelyard.cli.export import export_tflite_and_report

    with reported_failures():
        export_tflite_and_report(source, target, Settings(length, batch, quantize, kv_cache))
