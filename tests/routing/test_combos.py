import pytest


async def test_a_record_can_be_sent_back_and_a_rename_is_followed(daemon):
    await daemon.pair()
    steps = [
        {"model": "m", "providerId": "a", "weight": 70, "label": "x"},
        {"kind": "combo-ref", "comboName": "c"},
        "b:default/m",
    ]
    made = await daemon.combo("top", *steps, strategy="weighted", config={"auto": {"modePack": "ship-fast"}, "odd": 1})
    assert "odd" in made.pop("warning") and made["models"][2]["connectionId"] == "b:default"
    again = await daemon.api("PUT", f"/combos/{made['id']}", made)
    assert again == made | {"updatedAt": again["updatedAt"]}
    await daemon.api("PATCH", "/combos/c", {"name": "inner", "config": {"matches": ["claude-*"]}})
    changed = await daemon.api("PATCH", "/combos/top", {"config": {"auto": {"modePack": None}, "maxRetries": 1}})
    assert (changed["models"][1]["comboName"], changed["config"], changed["sortOrder"]) == (
        "inner",
        {"maxRetries": 1},
        1,
    )
    assert await daemon.who(model="claude-x") + await daemon.who(model="top") == "aa"


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"strategy": "jev"}, "COMBO_002", "round-robin"),
        ({"models": []}, "COMBO_002", "models"),
        ({"models": [{"model": "a/m", "weight": 101}]}, "COMBO_002", "models[0].weight"),
        ({"models": [{"model": "a/m", "connectionId": "b:default"}]}, "COMBO_002", "begins a:"),
        ({"config": {"auto": {"weights": {"tierPriority": 1}}}}, "COMBO_002", "config.auto.weights"),
        ({"config": {"judgeModel": "x"}}, "COMBO_002", "judgeModel"),
        ({"name": "top"}, "COMBO_004", "exists"),
        ({"models": ["top"]}, "COMBO_005", "cycle"),
    ],
)
async def test_an_invalid_change_is_refused_with_its_cause_and_the_old_combo_stays(daemon, change, code, words):
    old = await daemon.combo("c", "a/m")
    await daemon.combo("top", "c")
    refused = (await daemon.http.patch("/api/combos/c", json=change)).json()["error"]
    assert refused["code"] == code and words in refused["message"]
    assert await daemon.api("GET", "/combos/c") == old
