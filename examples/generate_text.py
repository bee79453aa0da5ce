"""Chat with SmolLM2-135M-Instruct, greedily, and time it beside ONNX Runtime if that is installed.

python benchmarks/build.py ~/models smollm_q4
python examples/generate_text.py ~/models/smollm_q4/model.onnx "Why is the sky blue?"
"""

import argparse
import importlib
import importlib.util
import itertools
import os
import time
from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END_OF_TURN = 2


def generate(session, prompt: list[int]) -> Iterator[int]:
    """Yield the likeliest token again and again. Each run extends the key/value cache."""
    cache = {
        arg.name: np.zeros((1, arg.shape[1], 0, arg.shape[3]), np.float32)
        for arg in session.get_inputs()
        if arg.name.startswith("past_key_values")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    new, length = prompt, len(prompt)
    while new != [END_OF_TURN]:
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(new), length)[None],
        }
        logits, *present = session.run(outputs, feed | cache)
        cache = dict(zip(cache, present, strict=True))
        new, length = [int(logits[0, -1].argmax())], length + 1
        yield new[0]


def timed_answer(engine: str, model: str, prompt: list[int], most: int) -> tuple[list[int], str]:
    session = importlib.import_module(engine).InferenceSession(model)
    tokens, times = [], [time.perf_counter()]
    for token in itertools.islice(generate(session, prompt), most):
        tokens.append(token)
        times.append(time.perf_counter())
    speed = f"first token in {1e3 * (times[1] - times[0]):.0f} ms"
    if len(tokens) > 1:
        speed += f", then {(len(tokens) - 1) / (times[-1] - times[1]):.1f} tokens/s"
    return tokens, speed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="an ONNX export with its float32 cache as inputs and outputs")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")
    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json")).compile()
    prompt = list(map(int, tokenizer.encode(CHAT.format(args.question)).ids))

    answer, speed = timed_answer("onnxjit", args.model, prompt, args.tokens)
    print(f"{tokenizer.decode(answer)}\n\nonnxjit:     {speed}")
    if importlib.util.find_spec("onnxruntime"):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        other, speed = timed_answer("onnxruntime", args.model, prompt, args.tokens)
        print(f"onnxruntime: {speed} ({'the same' if other == answer else 'a different'} answer)")
