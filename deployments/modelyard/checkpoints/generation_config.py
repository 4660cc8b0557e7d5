"""What a Hugging Face folder says about generating: end tokens, defaults, and unused rules."""

import json
from pathlib import Path
from typing import Any

from modelyard.checkpoints.unused import Warn, listed
from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.generation.defaults import conflict_among

_DEFAULTS_REMEDY = "Mend the file, or give `defaults` as keys and values."
# These change which tokens transformers may choose, and no field of a request stands for them.
_TOKEN_RULES = (
    *("bad_words_ids", "begin_suppress_tokens", "encoder_no_repeat_ngram_size"),
    *("force_words_ids", "forced_bos_token_id", "forced_decoder_ids", "forced_eos_token_id"),
    *("min_length", "min_new_tokens", "no_repeat_ngram_size", "sequence_bias", "suppress_tokens"),
)
# Ways to choose a token that no request has a field for, each with the value that turns it off.
_OTHER_SETTINGS = {
    **dict.fromkeys(("min_p", "top_h", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"), 0),
    **dict.fromkeys(("diversity_penalty", "early_stopping", "stop_strings"), 0),
    **dict.fromkeys(("typical_p", "encoder_repetition_penalty", "num_beam_groups"), 1),
    **{"num_return_sequences": 1, "guidance_scale": 1, "exponential_decay_length_penalty": 0},
}
# Each setting's value in transformers when it is left out, and its range in a request.
_SETTINGS = {
    "temperature": (1.0, 0, 100),
    "top_k": (50, 0, 2**31 - 1),
    "top_p": (1.0, 0, 1),
    "repetition_penalty": (1.0, 0.01, 100),
    "num_beams": (1, 1, 64),
    "length_penalty": (1.0, -10, 10),
    "max_new_tokens": (0, 0, 2**31),
    "max_length": (0, 0, 2**31),
}


def read_defaults(folder: Path, warn: Warn, decoder_start: int | None = None) -> dict[str, Any]:
    """The fields of a request that decodes as transformers' `generate` would."""
    file, saved = _read_settings(folder)
    if others := [key for key, off in _OTHER_SETTINGS.items() if saved.get(key) not in (None, off)]:
        warn(f"{file.name} sets {listed(others)}, which `defaults: checkpoint` does not apply.")

    def read(key: str) -> Any:
        default, least, most = _SETTINGS[key]
        value = default if saved.get(key) is None else saved[key]
        if type(value) not in (int, type(default)) or not least <= value <= most:
            raise LoadError(
                f"{file.name} has {key} {excerpt(value)}, which should be from {least} to {most}",
                _DEFAULTS_REMEDY,
            )
        return value

    defaults = {"temperature": 0, "repetition_penalty": read("repetition_penalty")}
    if saved.get("do_sample"):
        defaults |= {key: read(key) for key in ("temperature", "top_k", "top_p")}
    if read("num_beams") > 1:
        defaults |= {key: read(key) for key in ("num_beams", "length_penalty")}
    if read("max_new_tokens"):
        defaults |= {"max_tokens": read("max_new_tokens"), "max_length": None}
    elif read("max_length"):  # It counts the prompt, or the decoder's start token.
        defaults["max_length"] = read("max_length") - (decoder_start is not None)
    if conflict := conflict_among(defaults):
        raise LoadError(f"In {file.name}, {conflict}", _DEFAULTS_REMEDY)
    return defaults


def own_defaults(folder: Path) -> dict[str, Any]:
    """The settings in which the checkpoint departs from transformers' defaults."""
    _, saved = _read_settings(folder)
    usual = {key: default for key, (default, _, _) in _SETTINGS.items()} | {"do_sample": False}
    return {key: saved[key] for key in usual if saved.get(key) not in (None, usual[key])}


def read_end_tokens(folder: Path, config: Any) -> frozenset[int]:
    """generation_config.json has the last word, as it does in transformers."""
    ends = _read(folder / "generation_config.json").get("eos_token_id", config.eos_token_id)
    return frozenset([ends] if isinstance(ends, int) else ends or ())


def report_token_rules(folder: Path, warn: Warn, decoder_start: int | None = None) -> None:
    file, settings = _read_settings(folder)
    # 0 turns a length off, but is a token id like any other.
    rules = [
        key
        for key in _TOKEN_RULES
        if settings.get(key) or (key.endswith("_id") and settings.get(key) == 0)
    ]
    start = settings.get("decoder_start_token_id")
    if decoder_start is not None and start not in (None, decoder_start):
        rules.append("decoder_start_token_id")
    if rules:
        warn(f"{file.name} sets {listed(rules)}, which completions do not follow.")


def _read_settings(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Older folders keep them in config.json."""
    file = folder / "generation_config.json"
    file = file if file.is_file() else folder / "config.json"
    return file, _read(file)


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (OSError, ValueError, TypeError) as error:
        raise LoadError(
            f"Cannot read {file.name}: {summarize(error)}", "Mend or delete the file."
        ) from error
