"""Texts as vectors, and the search among many. Only the `semantic` extra can import this."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from omniroute.context.words import Span

Vector = NDArray[np.float32]
MOST_TOKENS = 256


class Model:
    """A sentence model that pools by the mean: a name on the Hugging Face hub, or a folder that is laid out so."""

    def __init__(self, name: str) -> None:
        self.name = name
        tokenizer = Tokenizer.from_file(_file(name, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The gateway needs a core too.
        self._session = onnxruntime.InferenceSession(_file(name, "onnx/model.onnx"), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        if self.embed("a trial").ndim != 1:
            raise ValueError("it does not give a vector for each token")

    def embed(self, text: str) -> Vector:
        """Of length 1."""
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector: Vector = self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    def stored(self, text: str) -> bytes:
        return self.embed(text).astype(np.float16).tobytes()


def _file(model: str, name: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, name))
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(model, name))


def similarity(query: Vector, stored: bytes) -> float:
    return float(np.frombuffer(stored, np.float16).astype(np.float32) @ query)


class Sketches:
    """Of each vector only the signs, a 32nd of its size. They pick the few that are then compared in full."""

    def __init__(self) -> None:
        self._ids, self._signs = bytearray(), bytearray()

    def __len__(self) -> int:
        return len(self._ids) // 8

    def add(self, rows: Iterable[tuple[int, bytes]]) -> None:
        for id, stored in rows:
            self._signs += _signs(np.frombuffer(stored, np.float16))
            self._ids += np.int64(id).tobytes()

    def nearest(self, query: Vector, span: Span, most: int) -> set[int]:
        ids, wanted = np.frombuffer(self._ids, np.int64), np.frombuffer(_signs(query), np.uint64)
        signs = np.frombuffer(self._signs, np.uint64).reshape(len(ids), len(wanted))
        distances = np.zeros(len(ids), np.uint16)
        for column, word in enumerate(wanted):
            distances += np.bitwise_count(signs[:, column] ^ word)
        inside = np.flatnonzero((ids >= span[0]) & (ids <= span[1]))
        if len(inside) > most:
            inside = inside[np.argpartition(distances[inside], most)[:most]]
        return set(ids[inside].tolist())


def _signs(vector: NDArray[np.floating]) -> bytes:
    packed = np.packbits(vector > 0).tobytes()
    return packed + bytes(-len(packed) % 8)
