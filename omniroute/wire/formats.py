"""The table of formats, and the way from any caller's request to any target's."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import evolve, frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire import embeddings
from omniroute.wire.chat import decode as chat_decode
from omniroute.wire.chat import encode as chat_encode
from omniroute.wire.chat import fit as chat_fit
from omniroute.wire.chat import write as chat_write
from omniroute.wire.chat.read import ChatReader
from omniroute.wire.gemini import encode as gemini_encode
from omniroute.wire.gemini.read import GeminiReader
from omniroute.wire.inbound import Format, Inbound
from omniroute.wire.kinds import Kind
from omniroute.wire.messages import decode as messages_decode
from omniroute.wire.messages import encode as messages_encode
from omniroute.wire.messages import fit as messages_fit
from omniroute.wire.messages import write as messages_write
from omniroute.wire.messages.read import MessagesReader
from omniroute.wire.prompt import Prompt
from omniroute.wire.relay import ReplyRelay
from omniroute.wire.reply import Reader
from omniroute.wire.responses import decode as responses_decode
from omniroute.wire.responses import encode as responses_encode
from omniroute.wire.responses import fit as responses_fit
from omniroute.wire.responses import write as responses_write
from omniroute.wire.responses.read import ResponsesReader
from omniroute.wire.sse import COMMENT_PING
from omniroute.wire.target import Draft, Target, Unfit
from omniroute.wire.writer import Writer


@frozen
class CallerSide:
    decode: Callable[[Inbound], Prompt]
    writer: type[Writer]
    error_body: Callable[[Refusal], bytes] = chat_write.error_body
    error_event: Callable[[Refusal, str, bytes], bytes] = chat_write.error_event
    ping: bytes = COMMENT_PING
    headers: tuple[bytes, ...] = ()
    """Those that switch on fields of the body, and so go wherever the body goes untranslated."""


@frozen
class ProviderSide:
    encode: Callable[[Prompt, Target, Draft], None]
    fit: Callable[[Draft, Target, bool], str]
    reader: type[Reader]


CALLERS: Mapping[Format, CallerSide] = {
    "openai": CallerSide(chat_decode.decode, chat_write.ChatWriter),
    "responses": CallerSide(
        responses_decode.decode,
        responses_write.ResponsesWriter,
        error_event=responses_write.error_event,
        headers=(b"openai-beta", b"x-openai-internal-codex-responses-lite", b"x-codex-beta-features"),
    ),
    "anthropic": CallerSide(
        messages_decode.decode,
        messages_write.MessagesWriter,
        messages_write.error_body,
        messages_write.error_event,
        messages_write.PING,
        headers=(b"anthropic-beta", b"anthropic-version"),
    ),
    "embeddings": CallerSide(lambda request: Prompt(), embeddings.EmbeddingsWriter),
}
PROVIDERS: Mapping[Kind, ProviderSide] = {
    "openai": ProviderSide(chat_encode.encode, chat_fit.fit, ChatReader),
    "responses": ProviderSide(responses_encode.encode, responses_fit.fit, ResponsesReader),
    "anthropic": ProviderSide(messages_encode.encode, messages_fit.fit, MessagesReader),
    "gemini": ProviderSide(gemini_encode.encode, gemini_encode.fit, GeminiReader),
}


@frozen
class Outgoing:
    path: str
    headers: Mapping[str, str]
    body: bytes
    draft: Draft


def prepare(request: Inbound, target: Target) -> Outgoing:
    """Made afresh from the caller's request, so that no attempt can taint the next. Raises `Unfit`."""
    side, draft, alike = PROVIDERS[target.kind], Draft({}), request.format == target.kind
    try:
        if request.format == "embeddings":
            path = embeddings.fit(request, target, draft)
        else:
            if alike and target.quirks.untidy_history:
                draft.fields |= request.fields
            else:
                for what in (prompt := decoded(request)).dropped:
                    draft.note(what)
                side.encode(prompt, target, draft)
            path = side.fit(draft, target, request.stream)
    except Refusal as refusal:
        raise Unfit("a malformed field", refusal.message) from None
    return Outgoing(path, request.headers if alike else {}, jsonio.encode(draft.fields), draft)


def decoded(request: Inbound) -> Prompt:
    if not request.decoded:
        prompt = CALLERS[request.format].decode(request)
        prompt.pair_calls()
        request.decoded.append(prompt)
    return request.decoded[0]


def tidied(request: Inbound, target: Target) -> Target | None:
    """Looking for broken pairs of calls and results is too dear to do before a provider objects."""
    with suppress(Unfit, Refusal):
        if request.format == target.kind and decoded(request).untidy:
            return evolve(target, quirks=evolve(target.quirks, untidy_history=False))
    return None


def relay_for(request: Inbound, target: Target, aliases: Mapping[str, str], reply_id: str, now_ms: int) -> ReplyRelay:
    reader, alike = PROVIDERS[target.kind].reader, request.format == target.kind
    if request.format == "embeddings":
        reader, alike = embeddings.EmbeddingsReader, target.kind != "gemini"
    writer = None if alike else CALLERS[request.format].writer(request, reply_id, target.model, now_ms)
    return ReplyRelay(reader(reply_id, wants_usage=request.wants_usage), writer, stream=request.stream, aliases=aliases)
