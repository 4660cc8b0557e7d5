"""A T5X checkpoint, seen as a Hugging Face one: its names, its orientation and its config."""

from collections.abc import Iterator
from itertools import count

from modelyard.checkpoints.t5.config import Config
from modelyard.checkpoints.t5.t5x_format import NAME_ANOTHER, NativeCheckpoint
from modelyard.core.errors import LoadError
from modelyard.core.tensors import Tensor

_EMBEDDING = "target/token_embedder/embedding"
_ATTENTION = {"q": "query", "k": "key", "v": "value", "o": "out"}
_MLP = ("DenseReluDense", "pre_mlp_layer_norm", "mlp")
# Each sublayer: its Hugging Face module, and T5X's names for its norm and its module.
_SUBLAYERS = {
    "encoder": [("SelfAttention", "pre_attention_layer_norm", "attention"), _MLP],
    "decoder": [
        ("SelfAttention", "pre_self_attention_layer_norm", "self_attention"),
        ("EncDecAttention", "pre_cross_attention_layer_norm", "encoder_decoder_attention"),
        _MLP,
    ],
}


class T5xTensors:
    def __init__(self, checkpoint: NativeCheckpoint) -> None:
        self._checkpoint = checkpoint
        self._names = {f"{ours}.weight": theirs for ours, theirs in self._pairs()}
        self._required: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return self._names.get(str(name)) in self._checkpoint

    def require(self, name: str, shape: tuple[int, ...]) -> Tensor:
        saved = self._names[name]
        array = self._checkpoint.read(saved)
        array = array if saved == _EMBEDDING else array.T
        if array.shape != shape:
            raise LoadError(f"{saved} does not fit the sizes of the other arrays", NAME_ANOTHER)
        self._required.add(saved)
        return array

    def unread(self) -> list[str]:
        """The model's arrays are under `target`. The rest is the optimizer's state."""
        unread = set(self._checkpoint) - self._required
        return sorted(name for name in unread if name.startswith("target/"))

    def config(self) -> Config:
        """What the arrays do not say is as in T5X's own T5 1.0 and 1.1 configurations."""
        is_gated = "target/encoder/layers_0/mlp/wi_0/kernel" in self._checkpoint
        vocabulary, width = self._sizes(_EMBEDDING)
        heads, buckets = self._sizes("target/encoder/relpos_bias/rel_embedding")
        return Config(
            vocab_size=vocabulary,
            d_model=width,
            d_kv=self._sizes("target/encoder/layers_0/attention/query/kernel")[1] // heads or 1,
            d_ff=self._sizes("target/encoder/layers_0/mlp/wo/kernel")[0],
            num_heads=heads,
            num_layers=self._layers("encoder"),
            num_decoder_layers=self._layers("decoder"),
            relative_attention_num_buckets=buckets,
            feed_forward_proj="gated-gelu" if is_gated else "relu",
            tie_word_embeddings="lm_head.weight" not in self,
        )

    def _sizes(self, name: str) -> tuple[int, ...]:
        shape = self._checkpoint.read(name).shape
        if len(shape) != 2 or 0 in shape:
            raise LoadError(f"{name} has shape {shape}, and should be a matrix", NAME_ANOTHER)
        return shape

    def _layers(self, stack: str) -> int:
        """At least one, so that a stack with none is refused by its first missing array."""
        name = f"target/{stack}/layers_{{}}/pre_mlp_layer_norm/scale"
        return next(layer for layer in count(1) if name.format(layer) not in self._checkpoint)

    def _pairs(self) -> Iterator[tuple[str, str]]:
        yield "shared", _EMBEDDING
        yield "lm_head", "target/decoder/logits_dense/kernel"
        for stack, sublayers in _SUBLAYERS.items():
            yield f"{stack}.final_layer_norm", f"target/{stack}/{stack}_norm/scale"
            yield (
                f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
                f"target/{stack}/relpos_bias/rel_embedding",
            )
            for layer in range(self._layers(stack)):
                theirs = f"target/{stack}/layers_{layer}"
                for index, (module, norm, saved) in enumerate(sublayers):
                    ours = f"{stack}.block.{layer}.layer.{index}"
                    yield f"{ours}.layer_norm", f"{theirs}/{norm}/scale"
                    for part in ("wi", "wi_0", "wi_1", "wo") if saved == "mlp" else _ATTENTION:
                        kernel = f"{theirs}/{saved}/{_ATTENTION.get(part, part)}/kernel"
                        yield f"{ours}.{module}.{part}", kernel
