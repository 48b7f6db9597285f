import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from actors import ActorCrashed, Child, Mailbox, RestartPolicy, supervised


def question(value):
    return lambda reply: (value, reply)


async def double(batch):
    for value, reply in batch:
        if value == "crash":
            raise RuntimeError("bug")
        reply.fail(ValueError("negative")) if value < 0 else reply.send(value * 2)


async def test_ask_returns_the_answer_or_raises_the_refusal(nursery):
    mailbox = Mailbox(4)
    nursery.start_soon(mailbox.serve, double)
    assert await mailbox.ask(question(21), within_s=1) == 42
    with pytest.raises(ValueError, match="negative"):
        await mailbox.ask(question(-1), within_s=1)


async def test_ask_gives_up_at_its_deadline(autojump_clock):
    with pytest.raises(trio.TooSlowError):
        await Mailbox(1).ask(question(1), within_s=30)
    assert trio.current_time() == 30


async def test_a_full_mailbox_pushes_back(autojump_clock):
    mailbox = Mailbox(2)
    await mailbox.tell("a", within_s=1)
    await mailbox.tell("b", within_s=1)
    with pytest.raises(trio.TooSlowError):
        await mailbox.tell("c", within_s=1)


async def test_waiting_messages_arrive_as_one_batch_in_order(nursery):
    mailbox, batches = Mailbox(8), []
    for number in range(5):
        await mailbox.tell(number, within_s=1)

    async def collect(batch):
        batches.append(batch)

    nursery.start_soon(mailbox.serve, collect)
    await trio.testing.wait_all_tasks_blocked()
    assert batches == [[0, 1, 2, 3, 4]]


@given(st.lists(st.integers(0, 9) | st.just("crash"), max_size=12), st.integers(1, 5))
def test_every_question_gets_its_own_answer_or_hears_of_a_crash_before_its_deadline(values, capacity):
    mailbox, answers = Mailbox(capacity), {}

    async def actor(*, task_status):
        task_status.started()
        await mailbox.serve(double)

    async def ask(index):
        try:
            answers[index] = await mailbox.ask(question(values[index]), within_s=1000)
        except ActorCrashed:
            answers[index] = "crashed"

    async def main():
        async with supervised([Child("doubler", actor, RestartPolicy(restarts=99))]), trio.open_nursery() as nursery:
            for index in range(len(values)):
                nursery.start_soon(ask, index)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    for index, value in enumerate(values):
        allowed = {"crashed"} if value == "crash" else {value * 2, *(["crashed"] if "crash" in values else [])}
        assert answers[index] in allowed
