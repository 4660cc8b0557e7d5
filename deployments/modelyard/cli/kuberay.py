"""`modelyard kuberay`: the manifest on standard output, and cautions on standard error."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.failures import reported_failures

EXAMPLE = "Example: modelyard kuberay serve_config.yaml | kubectl apply -f -"


def kuberay(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A Ray Serve config file.")],
    name: Annotated[
        str, typer.Option(help="Of the RayService. Keys come from the Secret NAME-keys.")
    ] = "modelyard",
    image: Annotated[str, typer.Option(help="For the head and CPU workers.")] = "modelyard:cpu",
    gpu_image: Annotated[str, typer.Option(help="For GPU workers.")] = "modelyard:cuda",
    redis: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Keep serving while the head restarts.")
    ] = None,
) -> None:
    """Print a KubeRay RayService that runs a config."""
    from modelyard.cli.check import portable_mistakes
    from modelyard.config.file import ConfigFile
    from modelyard.kubernetes.ray_service import Target, ray_service
    from modelyard.kubernetes.serve_config import cautions

    with reported_failures():
        target = Target(name, image, gpu_image, redis)
        file = ConfigFile.read(config)
        # Unlike `check`, this does not look for local paths: they are the pods'.
        file.refuse(portable_mistakes(file))
        manifest = ray_service(file, target)
    alone = [name for name, entry in file.models.items() if entry.stands_alone]
    for caution in cautions(file.cluster(), bool(redis), alone, file.valid_pools()):
        typer.echo(f"Warning: {caution}", err=True)
    typer.echo(manifest, nl=False)
