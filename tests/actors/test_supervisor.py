import pytest
import trio

from actors import Child, CrashLoop, RestartPolicy, supervised


def recorder(name, history):
    async def run(*, task_status):
        await trio.sleep(1)
        history.append(f"start {name}")
        task_status.started()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(ord(name) % 8)
            history.append(f"stop {name}")

    return Child(name, run)


def crasher(starts, *, after_s=0, **policy):
    async def run(*, task_status):
        starts.append(trio.current_time())
        task_status.started()
        await trio.sleep(after_s)
        raise RuntimeError("bug")

    return Child("crasher", run, RestartPolicy(**policy))


@pytest.mark.parametrize("cancelled", [False, True])
async def test_children_start_in_order_and_stop_in_reverse(autojump_clock, cancelled):
    history = []
    with trio.CancelScope() as scope:
        async with supervised([recorder(name, history) for name in "abc"]):
            history.append("body")
            if cancelled:
                scope.cancel()
                await trio.sleep_forever()
    assert history == ["start a", "start b", "start c", "body", "stop c", "stop b", "stop a"]


async def test_restarts_back_off_and_a_loop_escalates_in_order(autojump_clock):
    history, starts = [], []
    looping = crasher(starts, restarts=4, first_delay_s=2, longest_delay_s=10)
    with pytest.raises(CrashLoop, match="crasher crashed 5 times"):
        async with supervised([recorder("a", history), looping, recorder("c", history)]):
            await trio.sleep_forever()
    assert starts == [1, 3, 7, 15, 25]
    assert history == ["start a", "start c", "stop c", "stop a"]


async def test_a_looping_child_serves_those_who_stop_before_it(autojump_clock):
    starts = []
    with pytest.raises(CrashLoop):
        async with supervised([crasher(starts, restarts=1)]):
            with trio.fail_after(100, shield=True):
                while len(starts) < 4:
                    await trio.sleep(1)
    assert len(starts) >= 4


async def test_rare_crashes_never_escalate(autojump_clock):
    starts = []
    async with supervised([crasher(starts, after_s=100, restarts=1, window_s=60)]):
        await trio.sleep(1000)
    assert len(starts) == 10


async def test_a_child_that_cannot_start_raises_its_own_error(autojump_clock):
    history = []

    async def broken(*, task_status):
        raise KeyError("no state")

    with pytest.raises(KeyError, match="no state"):
        async with supervised([recorder("a", history), Child("broken", broken)]):
            history.append("body")
    assert history == ["start a", "stop a"]


async def test_a_slow_start_can_be_cancelled(autojump_clock):
    history = []
    with trio.move_on_after(1.5):
        async with supervised([recorder(name, history) for name in "ab"]):
            history.append("body")
    assert history == ["start a", "stop a"]
