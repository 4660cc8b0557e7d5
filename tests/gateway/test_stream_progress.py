from modelyard.core.calls import Completions, GenerateCall
from modelyard.core.generation import GenerationRequest, Piece
from modelyard.gateway.stream_progress import StreamProgress


def progress_of(*prompts):
    progress = StreamProgress(GenerateCall(tuple(map(GenerationRequest, prompts))))
    progress.remainder()
    return progress


def test_the_remainder_is_what_has_not_ended_on_the_same_version():
    progress = progress_of("a", "b")
    progress.record(Completions([Piece("x", (1,), (), "stop"), Piece("y", (2, 3), index=1)], 7))
    remainder = progress.remainder()
    assert remainder.requests == (GenerationRequest("b", already_generated=(2, 3)),)
    assert remainder.version == 7
    (piece,) = progress.record(Completions([Piece("z", (4,), (), "length")], 7)).pieces
    assert (piece.index, progress.finished) == (1, True)
