from omniroute.base.turns import in_turns


async def test_other_tasks_run_while_a_long_list_is_worked_through(nursery):
    ran = []

    async def other():
        ran.append(True)

    nursery.start_soon(other)
    seen = await in_turns(lambda number: (number, bool(ran)), range(100), at_once=10)
    assert [number for number, _ in seen] == list(range(100))
    assert not seen[9][1] and seen[-1][1]
