"""What a stream has delivered, so that another replica can go on from there."""

from dataclasses import replace

from modelyard.core.calls import Completions, GenerateCall
from modelyard.core.generation import Piece


class StreamProgress:
    def __init__(self, call: GenerateCall) -> None:
        self._call = call
        self._tokens: dict[int, list[int]] = {index: [] for index in range(len(call.requests))}
        """For each completion that has not ended."""
        self._asked: list[int] = []
        self._echoes: dict[int, Piece] = {}

    @property
    def finished(self) -> bool:
        return not self._tokens

    def remainder(self) -> GenerateCall:
        """The call that gives the rest. `record` then expects that call's parts."""
        self._asked, self._echoes = list(self._tokens), {}
        requests = (
            replace(self._call.requests[index], already_generated=tuple(tokens))
            for index, tokens in self._tokens.items()
        )
        return replace(self._call, requests=tuple(requests))

    def record(self, part: Completions) -> Completions:
        """The part as the client gets it, which may leave it empty."""
        self._call = replace(self._call, version=part.version)
        pieces = []
        for piece in part.pieces:
            index = self._asked[piece.index]
            if echo := self._echoes.pop(index, None):
                piece = Piece.join([echo, piece])
            if piece.finish_reason:
                del self._tokens[index]
            elif piece.token_ids:
                self._tokens[index] += piece.token_ids
            else:
                # An echo goes out with the first token, or a new replica would repeat it.
                self._echoes[index] = piece
                continue
            pieces.append(replace(piece, index=index))
        return Completions(pieces, part.version)
