"""A worker that turns a sentence into 384 numbers. embed.toml makes it a web service.

pip install ./python onnxruntime "tokenizers>=1" huggingface_hub
hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir /opt/minilm
"""

import sys

import numpy as np
import onnxruntime
import plimsoll
from tokenizers import Tokenizer


class Model:
    def __init__(self, folder: str) -> None:
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
        options = onnxruntime.SessionOptions()
        # One thread: Plimsoll starts as many workers as the calls need.
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            f"{folder}/onnx/model.onnx", options, providers=["CPUExecutionProvider"]
        )

    def embed(self, text: str) -> list[float]:
        ids = np.array([self.tokenizer.encode(text, padding=None).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        vector: list[float] = (mean / np.linalg.norm(mean)).tolist()
        return vector


if __name__ == "__main__":
    model = Model(sys.argv[1])
    plimsoll.serve(model.embed)
