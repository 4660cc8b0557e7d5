"""T5 as the engine's `SlotModel`."""

from modelyard.generation.contract import Occupant
from modelyard.generation.fit import require_context
from modelyard.released.decoder import Decoder


class T5Model(Decoder):
    def check(self, occupant: Occupant) -> None:
        require_context(occupant, self.max_prompt_tokens)
        super().check(occupant)
