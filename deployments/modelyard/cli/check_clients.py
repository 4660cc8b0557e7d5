"""What a model's folder shows to be wrong with its `image` or `handler` key. Nothing is run."""

from collections.abc import Iterator
from pathlib import Path

from modelyard.config.mistakes import Mistake
from modelyard.config.schema import ModelConfig
from modelyard.core.errors import LoadError
from modelyard.hosting.image_settings import FILES_REMEDY, recipe_in, settings_folder
from modelyard.runtimes.images.recipe import Unusable
from modelyard.runtimes.model_archive import chosen_handler
from modelyard.sources.archives import is_archive


def client_mistakes(config: ModelConfig, path: Path) -> Iterator[Mistake]:
    """`path` is that of one version."""
    if not (config.handler or config.image) or (path.is_file() and is_archive(path)):
        return
    folder = settings_folder(path)
    try:
        if config.handler:
            chosen_handler(folder, config.handler)
        elif config.image and config.image.from_files:
            recipe_in(folder, has_stock_handler=False)
    except Unusable as error:
        yield Mistake(("image",), f"{error}. {FILES_REMEDY}")
    except LoadError as error:
        yield Mistake(("handler" if config.handler else "image",), str(error))
