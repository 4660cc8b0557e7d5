"""`modelyard check-mxnet`: whether a checkpoint can move to `mxnet-jax`, and at what speed."""

import os
import re
from typing import Annotated

import typer

from modelyard.cli.failures import reported_failures
from modelyard.cli.terminal import printable

EXAMPLE = "Example: modelyard check-mxnet models/detector --shape data=1,3,480,640"

_SHAPE = re.compile(r"(.+)=([1-9][0-9]{0,8}(?:[,x][1-9][0-9]{0,8})*)")


def check_mxnet(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A path, an archive or a URL.")],
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SIZES", help="An input's shape. By default one is looked for."),
    ] = None,
    batch: Annotated[int, typer.Option(min=1, help="Rows, for inputs with no --shape.")] = 1,
    epoch: Annotated[int | None, typer.Option(min=0, help="By default the last.")] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="As a share of the output's scale.")
    ] = 1e-4,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time the engines.")] = 2,
) -> None:
    """Run a checkpoint in MXNet and in JAX, and compare their answers and speeds."""
    from modelyard.core.contracts import LoadOptions
    from modelyard.inspection.engine_comparison import both_engines
    from modelyard.sources.fetch import fetch
    from modelyard.sources.versions import list_versions

    def progress(activity: str) -> None:
        typer.echo(activity, err=True)

    given = dict(map(_parse_shape, shape or ()))
    with reported_failures():
        versions = list_versions(source)
        path = fetch(versions[max(versions)].source if versions else source, progress=progress)
        with both_engines(path, LoadOptions(gpu=True, epoch=epoch, progress=progress)) as pair:
            inputs = pair.random_inputs(pair.find_shapes(given, batch))
            differences = pair.differences(inputs)
            times = pair.seconds(inputs, seconds)

    specs = pair.checkpoint.inputs
    for spec, values in zip(specs, inputs, strict=True):
        typer.echo(printable(f"Input {spec.name}: random {spec.dtype}{list(values.shape)}"))
    for name, gap in differences.items():
        share = f"{gap.relative:.1e} of its scale ({gap.scale:.3g})"
        typer.echo(printable(f"Output {name}: largest difference {gap.largest:.1e}, {share}"))
    rows = next(iter(inputs[0].shape[specs[0].batch_axis :]), 1)
    for name, engine, taken in zip(
        ("mxnet", "mxnet-jax"), (pair.mxnet, pair.jax), times, strict=True
    ):
        typer.echo(f"{name} on {engine.device}: {taken * 1000:.2f} ms, {rows / taken:,.1f} rows/s")
    typer.echo(f"mxnet-jax runs at {times[0] / times[1]:.2f} times the speed of mxnet.")
    if os.getloadavg()[0] > 1.5 * (os.cpu_count() or 1):
        typer.echo("This machine is busy, which slows MXNet most: time them again later.", err=True)
    if not all(gap.relative <= tolerance for gap in differences.values()):
        typer.echo(f"The answers differ by more than {tolerance:g}: keep `type: mxnet`.", err=True)
        raise typer.Exit(1)
    typer.echo(f"The answers agree to within {tolerance:g}.")


def _parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := _SHAPE.fullmatch(text)):
        raise typer.BadParameter(f"expected the like of data=1,3,224,224, got {text!r}")
    return match[1], tuple(map(int, re.split("[,x]", match[2])))
