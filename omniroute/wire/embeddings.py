"""OpenAI embeddings: passed through to its like, and translated for Gemini."""

import struct
from base64 import b64encode
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from omniroute.base import jsonio
from omniroute.wire.gemini.encode import model_path
from omniroute.wire.inbound import Inbound
from omniroute.wire.prompt import Json, given
from omniroute.wire.reply import OBJECT, BadReply, Reader, Reply, Tokens, Usage, counts, error_in, parsed
from omniroute.wire.target import Draft, Target, Unfit
from omniroute.wire.writer import Writer, marked


class _Usage(Struct):
    prompt_tokens: Tokens = None
    total_tokens: Tokens = None


class _Vectors(Struct):
    data: list[Raw] = []
    embeddings: list[Raw] = []
    usage: Any = None
    error: Any = None


class _GeminiVector(Struct):
    values: list[Annotated[float, Meta(ge=-3.4e38, le=3.4e38)]]
    """They have to fit in 32 bits."""


_VECTORS = msgspec.json.Decoder(_Vectors)
_GEMINI_VECTORS = msgspec.json.Decoder(list[_GeminiVector])


def fit(request: Inbound, target: Target, draft: Draft) -> str:
    if target.kind == "anthropic":
        raise Unfit("embeddings")
    if target.kind != "gemini":
        draft.fields |= {**request.fields, "model": target.model}
        return "/embeddings"
    texts = found if isinstance(found := request.value("input"), list) else [found]
    if not all(isinstance(text, str) for text in texts):
        raise Unfit("input given as token ids")
    shared = given(model=model_path(target)[1:], outputDimensionality=request.value("dimensions"))
    draft.fields["requests"] = [{**shared, "content": {"parts": [{"text": text}]}} for text in texts]
    return f"{model_path(target)}:batchEmbedContents"


class EmbeddingsReader(Reader):
    def read(self, data: bytes) -> None:
        found = parsed(_VECTORS, data)
        if found.error:
            raise error_in(parsed(OBJECT, data))
        if not (found.data or found.embeddings):
            raise BadReply("invalid_reply", "the reply has no embeddings")
        usage = counts(found.usage, _Usage) or _Usage()
        tokens = usage.prompt_tokens or usage.total_tokens
        self.reply.usage = Usage(tokens) if tokens else None
        self.reply.vectors = found.embeddings
        self.frames.append((None, data))
        self.reply.finish("end")

    def assemble(self) -> bytes:
        return self.frames[0][1]


class EmbeddingsWriter(Writer):
    def _whole(self, reply: Reply, usage: Usage, estimated: bool) -> Json:
        packed = self._request.value("encoding_format") == "base64"
        vectors = [vector.values for vector in parsed(_GEMINI_VECTORS, jsonio.encode(reply.vectors))]
        data = [
            {"object": "embedding", "index": index, "embedding": _packed(values) if packed else values}
            for index, values in enumerate(vectors)
        ]
        counted = marked({"prompt_tokens": usage.prompt, "total_tokens": usage.prompt}, estimated)
        return {"object": "list", "model": self._model, "data": data, "usage": counted}


def _packed(values: list[float]) -> str:
    return b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
