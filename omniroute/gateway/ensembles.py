"""The two strategies that call several members for one answer: fusion and pipeline."""

import trio

from eventlog import StorageError
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.cache import Kept
from omniroute.gateway.call import Send
from omniroute.gateway.journey import Journey
from omniroute.routing.plan import JUDGE, Candidate

_JUDGING = (
    "Several assistants have answered my last message on their own; their answers follow. Weigh them, settle where "
    "they differ, and give me the one best answer in the form that I asked for. Do not mention them.\n\n"
)
_REFINING = (
    "Here is a draft answer to my last message. Correct and improve it, and give me only the finished answer, in the "
    "form that I asked for.\n\n"
)


async def fuse(journey: Journey, send: Send) -> Attempt | None:
    request, tuning, voices = journey.call.request, journey.config.fusion_tuning, _voices(journey)
    judge = voices.pop(JUDGE)
    if _needs_one_model(journey):
        return await journey.first_answer(request, _chain(judge, *voices.values()), send)
    answers: dict[int, Attempt] = {}
    faults: list[StorageError] = []

    async def ask(voice: int, panel: trio.CancelScope) -> None:
        try:
            attempt = await journey.first_answer(request.whole(), voices[voice], final=False)
        except StorageError as fault:  # One commit may fail several members, and the caller is to hear one error.
            faults.append(fault)
            panel.cancel()
            return
        if attempt and attempt.reply.text().strip():
            answers[voice] = attempt
            if len(answers) == tuning.min_panel:
                panel.deadline = min(panel.deadline, trio.current_time() + tuning.straggler_grace_ms / 1000)

    journey.records_replies, journey.calls_to_come = True, len(voices) + 1
    with trio.move_on_after(tuning.panel_hard_timeout_ms / 1000) as journey.panel:
        async with trio.open_nursery() as nursery:
            for voice in voices:
                nursery.start_soon(ask, voice, journey.panel)
    journey.panel, journey.calls_to_come = None, 1
    if faults:
        raise faults[0]
    heard = [answers[voice] for voice in sorted(answers)]
    if len(heard) > 1:
        texts = (f"<answer {number}>\n{each.reply.text()}\n</answer {number}>" for number, each in enumerate(heard, 1))
        judges = _chain(judge, [each.candidate for each in heard])
        judged = await journey.first_answer(request.followed_by(_JUDGING + "\n\n".join(texts)), judges, send)
        if judged or journey.tried[-1][0].output_sent:
            return judged
    kept = next((each for each in heard if each.recording is not None), None)  # A very large one is not.
    return await journey.reuse(Kept.of(kept, 0)) if kept else None


async def refine(journey: Journey, send: Send) -> Attempt | None:
    """A stage that fails ends the request. To give a stage fallbacks, make it a combo."""
    request = journey.call.request
    *stages, last = _voices(journey).values()
    if _needs_one_model(journey):
        return await journey.first_answer(request, _chain(last, *stages), send)
    if not all([*stages, last]):
        return None
    for number, stage in enumerate(stages):
        journey.calls_to_come = len(stages) + 1 - number
        if (draft := await journey.first_answer(request.whole(), stage, final=False)) is None:
            return None
        request = journey.call.request.followed_by(f"{_REFINING}<draft>\n{draft.reply.text()}\n</draft>")
    journey.calls_to_come = 1
    return await journey.first_answer(request, last, send)


def _voices(journey: Journey) -> dict[int, list[Candidate]]:
    voices: dict[int, list[Candidate]] = {JUDGE: []} if journey.route.strategy == "fusion" else {}
    for candidate in journey.route.candidates:
        voices.setdefault(candidate.voice, []).extend([] if candidate.skipped else [candidate])
    return voices


def _needs_one_model(journey: Journey) -> bool:
    """Tool calls and vectors cannot be merged."""
    return journey.call.request.has_tools or journey.call.request.format == "embeddings"


def _chain(*lists: list[Candidate]) -> list[Candidate]:
    return list({candidate.seat: candidate for own in lists for candidate in own}.values())
