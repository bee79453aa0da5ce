"""Find the sentence closest in meaning to a question, with all-MiniLM-L6-v2.

python examples/semantic_search.py "How do I get to the island?"
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import onnxjit as ort

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry leaves the harbour every hour.",
    "Let the dough rest overnight in the fridge.",
    "Interest rates rose for the third time this year.",
    "Owls hunt at night, mostly by sound.",
    "Restart the router if the connection drops.",
]


def embed(texts: list[str]) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    batch = tokenizer.encode_batch(texts, padding=Padding())
    ids, mask = (
        np.array([text.ids for text in batch]),
        np.array([text.attention_mask for text in batch]),
    )

    session = ort.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    [tokens] = session.run(
        None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    )

    vectors = (tokens * mask[..., None]).sum(1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or "How do I get to the island?"
    query, *vectors = embed([question, *SENTENCES])
    print(question)
    for score, sentence in sorted(
        zip(np.dot(vectors, query), SENTENCES, strict=True), reverse=True
    ):
        print(f"{score:6.2f}  {sentence}")
