"""Whether a request fits a model."""

from modelyard.core.errors import InvalidRequest
from modelyard.generation.contract import Sequence


def require_room_for_text(field: str, text: str, context: int, token_characters: int) -> None:
    """Tokenising megabytes takes seconds, so what cannot fit at best is refused unread."""
    if len(text) > context * token_characters:
        raise InvalidRequest(
            f"{field}: {len(text)} characters cannot fit the model's context of {context} tokens"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(
            f"{field}: expected Unicode text, got a lone surrogate at character {error.start}"
        ) from None


def require_context(sequence: Sequence, context: int, name: str = "context") -> None:
    """With an encoder, the prompt and the completion have a context each."""
    tokens, max_tokens = len(sequence.prompt), sequence.request.max_tokens
    ending = f"cannot fit the model's {name} of {context} tokens"
    if sequence.source:
        for what, count in (("prompt", len(sequence.source)), ("target", tokens - 1)):
            if count > context:
                raise InvalidRequest(f"The {what}'s {count} tokens {ending}")
        if max_tokens > context:
            raise InvalidRequest(f"max_tokens: expected at most {context}, got {max_tokens}")
    elif (total := tokens + max_tokens) > context:
        added = f" plus max_tokens {max_tokens} make {total}, which" if max_tokens else ""
        raise InvalidRequest(f"The prompt's {tokens} tokens{added} {ending}")


def require_vocabulary(sequence: Sequence, vocabulary: int) -> None:
    for field, tokens in (
        ("prompt", sequence.source or sequence.prompt),
        ("already_generated", sequence.request.already_generated),
        ("logit_bias", [token for token, _ in sequence.request.logit_bias]),
    ):
        if not tokens or (min(tokens) >= 0 and max(tokens) < vocabulary):
            continue  # A loop in Python over millions of ids would slow the engine's thread.
        for position, token in enumerate(tokens):
            if not 0 <= token < vocabulary:
                raise InvalidRequest(
                    f"{field}: expected token ids from 0 to {vocabulary - 1}, "
                    f"got {token} at position {position}"
                )
