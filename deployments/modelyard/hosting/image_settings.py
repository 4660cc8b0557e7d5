"""Which inputs take images, and by what recipe: the config's, over that of the model's files."""

from dataclasses import replace
from pathlib import Path

from modelyard.config.images import ImageConfig
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING
from modelyard.runtimes.images.image_input import ImageInput, fit
from modelyard.runtimes.images.interface import ANY_NAME, ImageInterface
from modelyard.runtimes.images.preprocessor_config import PREPROCESSOR_FILE, read_preprocessor
from modelyard.runtimes.images.recipe import Layout, Recipe, Unusable
from modelyard.runtimes.model_archive import declared_inputs
from modelyard.runtimes.text_files import read_json
from modelyard.runtimes.text_form import LABEL_FILES
from modelyard.sources.model_files import ONNX

FILES_REMEDY = "Describe the steps in the model's `image` key, with `from_files: false`."


def settings_folder(path: Path) -> Path:
    """A Hugging Face repository keeps its graphs in `onnx`, and their settings above that."""
    folder = path if path.is_dir() else path.parent
    is_inner = folder.match(ONNX.subfolder) and not (folder / PREPROCESSOR_FILE).exists()
    return folder.parent if is_inner and (folder.parent / PREPROCESSOR_FILE).exists() else folder


def files_for_images(path: Path) -> dict[str, Path]:
    """Those outside `path` that decide its pixels or labels, by name."""
    folder = settings_folder(path)
    if folder == path or not (folder / PREPROCESSOR_FILE).is_file():
        return {}
    found = (folder / name for name in (PREPROCESSOR_FILE, "config.json", *LABEL_FILES))
    return {f"file {file.name}": file for file in found if file.is_file()}


def recipe_in(folder: Path, has_stock_handler: bool) -> Recipe | None:
    """None if no file says that the model takes images."""
    if (file := folder / PREPROCESSOR_FILE).is_file() and not has_stock_handler:
        return read_preprocessor(file)
    document = read_json(file) if (file := folder / "signature.json").is_file() else None
    media_type = document.get("input_type") if isinstance(document, dict) else None
    if not (has_stock_handler or str(media_type).startswith("image/")):
        return None
    shape = next(iter(declared_inputs(folder).values()), ())
    if len(shape) != 4 or not all(shape[2:]) or shape[1] not in (0, 1, 3):
        raise Unusable("signature.json does not give the shape [rows, channels, height, width]")
    # What multi-model-server's handler does. Its `interp=2` is documented as area, and is cubic.
    return Recipe(
        alpha="drop", size=(shape[2], shape[3]), resample="opencv-bicubic", layout="channels_first"
    )


def image_interface(
    runtime: TensorRuntime, config: ImageConfig, from_files: Recipe | None, asked: bool
) -> ImageInterface:
    """Raises `Unusable` if no input fits. One that takes strings decodes its own files.

    So may code that declares no inputs, unless the config has `asked` for images.
    """
    recipe = replace(from_files or Recipe(), **config.recipe_fields)
    inputs: dict[str, dict[str, ImageInput]] = {}
    misfits: list[Unusable] = []
    for signature in runtime.signatures.values():
        if signature.any_inputs and asked:
            inputs[signature.name] = {config.input or ANY_NAME: _for_code(recipe, from_files)}
        for spec in _candidates(signature, config.input):
            try:
                taken = fit(recipe, spec, "channels_first" if from_files else None)
                inputs.setdefault(signature.name, {})[spec.name] = taken
            except Unusable as misfit:
                misfits.append(misfit)
    if not inputs:
        which = f"numeric input {excerpt(config.input)}" if config.input else "input for pixels"
        raise misfits[0] if misfits else Unusable(f"the model has no {which}")
    return ImageInterface(inputs, config.max_pixels, config.max_request_pixels)


def _for_code(recipe: Recipe, from_files: Recipe | None) -> ImageInput:
    layout: Layout = "channels_first" if from_files else "channels_last"
    return fit(recipe, TensorSpec("image", "float32"), layout)


def _candidates(signature: Signature, named: str | None) -> list[TensorSpec]:
    numeric = [spec for spec in signature.inputs if spec.dtype != STRING]
    chosen = [spec for spec in numeric if spec.name == (named or "pixel_values")]
    if named or chosen:
        return chosen
    alone = len(signature.inputs) == 1
    return [spec for spec in numeric if alone or len(spec.shape or ()) == 4]
