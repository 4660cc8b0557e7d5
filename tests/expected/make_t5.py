"""Writes t5.json: what transformers answers on PyTorch, in float32.

Run it from the repository's root, where both are installed: python -m tests.expected.make_t5
"""

import json
import tempfile
from pathlib import Path

import sentencepiece
import torch
import transformers

from tests.fixtures.t5 import END, PUBLISHED, published_t5, write_tiny_t5

NEW_TOKENS = 40
PAIRS = [
    ("translate English to German: How do I find my card?", "Wie finde ich meine Karte?"),
    ("translate English to French: The sheep were out, on a cold day in the hills.", "Il neige."),
    ("The <extra_id_0> walks in <extra_id_1> park", "<extra_id_0> dog <extra_id_1> the"),
    ("translate English to German:  日本語 costs €5 🙂\n", ""),
    ("", "Nothing"),
    (
        "summarize: " + " ".join(f"Item {n} costs {n * 7 % 31} pounds." for n in range(40)),
        " ".join(f"Item {n} is {n * 3} pence." for n in range(22)),
    ),
]
TINY_PAIRS = [
    ("a", "b"),
    ("the cat", "sat on the mat"),
    ("", ""),
    ("sphinx of black quartz judge my vow and be done", "pack my box with five dozen jugs of milk"),
    ("zebra", "x"),
    ("one two", "three"),
]


@torch.inference_mode()
def answers(folder, pairs, encode, decode, searches):
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    cases = []
    for prompt, target in pairs:
        inputs, labels = torch.tensor([encode(prompt)]), torch.tensor([encode(target)])

        def generate(inputs=inputs, **settings):
            return model.generate(inputs, max_new_tokens=NEW_TOKENS, **settings)[0, 1:].tolist()

        def logprobs(tokens, inputs=inputs):
            logits = model(inputs, labels=torch.tensor([tokens])).logits[0]
            return [
                round(x, 5) for x in logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()
            ]

        ids, beams = generate(), []
        for settings in searches:
            found = generate(**settings)
            beams.append({"settings": settings, "ids": found, "logprobs": logprobs(found)})
        scored = model(inputs, labels=labels)
        # Over 181 tokens, the rounding in PyTorch's float32 loss alone comes to 0.0014.
        exact = scored.logits[0].double().log_softmax(-1).gather(1, labels.T).sum()
        cases.append(
            {
                "prompt": prompt,
                "prompt_ids": inputs[0].tolist(),
                "ids": ids,
                "text": decode(ids),
                "logprobs": logprobs(ids),
                "penalised_ids": generate(repetition_penalty=1.5),
                "beams": beams,
                "target": target,
                "score": round(exact.item(), 5),
                "summed_loss": round(scored.loss.item() * labels.shape[1], 5),
            }
        )
    return cases


def published_answers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def decode(ids):
        return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return answers(folder, PAIRS, tokenizer.encode, decode, [{"num_beams": 4}])


def tiny_answers(folder):
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
    searches = [
        {"num_beams": beams, "length_penalty": penalty}
        for beams, penalty in [(2, 1.0), (3, 0.6), (4, 2.0), (4, 0.0), (3, -1.0)]
    ]

    def decode(ids):
        ordinary = [i for i in ids if pieces.unk_id() < i < len(pieces)]
        return "".join(pieces.id_to_piece(ordinary)).replace("▁", " ").removeprefix(" ")

    return answers(folder, TINY_PAIRS, lambda text: [*pieces.encode(text), END], decode, searches)


def main():
    expected = {
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "new_tokens": NEW_TOKENS,
        **{name: published_answers(published_t5(name)) for name in PUBLISHED},
    }
    with tempfile.TemporaryDirectory() as folder:
        expected["tiny"] = tiny_answers(write_tiny_t5(Path(folder)))
    Path(__file__).with_name("t5.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
