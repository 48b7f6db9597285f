import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omniroute.compression import caveman
from omniroute.compression.options import RtkConfig, TreeConfig, Values
from omniroute.compression.recipe import Recipe
from omniroute.compression.rtk.commands import programs
from omniroute.compression.rtk.engine import built_in
from tests.support.outputs import LOG, PYTEST, ROWS, TREE

RTK = Recipe.of_mode("rtk")


def short(text, command, recipe=RTK):
    done = recipe.tool_output(text, command)
    assert not done.failed
    return done.text


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("cd app && FOO=1 uv run python -m pytest -q 2>&1 | tail -n 40", ["pytest -q"]),
        ("bash -lc 'git -C x --no-pager diff; ./node_modules/.bin/tsc'", ["git diff", "tsc"]),
        ("curl -s 'http://x/?a=1&b=2' | jq .", ["curl -s 'http://x/?a=1&b=2'"]),
        ("cat a.log | grep 'a|b' | head", ["grep 'a|b'"]),
    ],
)
def test_the_program_behind_a_command(command, found):
    assert programs(command) == found


@pytest.mark.parametrize("command", ["pytest -v", "make test", "./check.sh", None])
def test_passing_tests_fold_whatever_ran_them(command):
    assert short(PYTEST, command).split("\n") == [
        "tests/test_a.py::test_b FAILED",
        "== 1 failed, 50 passed in 1s ==",
        "[rtk folded 51 of 53 lines]",
    ]


@pytest.mark.parametrize(
    ("text", "command"),
    [
        *((json.dumps(ROWS, indent=1), each) for each in ("cat a.json", "sed -n 1,700p a", "curl x | jq '.[]'", None)),
        *((PYTEST, each) for each in ("cat fixture.txt", "git show HEAD:out.txt", "pytest; head a.py")),
        ("import x\n" + PYTEST, None),
        ("".join(f"2027-01-01 10:00:{n:02},{n * 7}\n" for n in range(60)), "./export.sh"),
        ("".join(f" {n} | row\n" for n in range(60)), "./query.sh"),
        (TREE, "cat page.yml"),
        ("".join(f"- item {n}\n" for n in range(400)) + "- see [ref=e1]\n", None),
    ],
)
def test_content_and_data_stay_exact(text, command):
    assert short(text, command) == text


@pytest.mark.parametrize(
    "line",
    [
        "10:00:30 INFO served /item/130 status=503",
        "10:00:30 INFO served /item/130999 status=200",
        "10:00:30 INFO cache was cleared",
        "10:00:30 ERROR could not serve /item/130",
    ],
)
def test_a_line_that_stands_out_of_a_log_stays(line):
    folded = short(f"{LOG}{line}\n{LOG}", "docker logs app")
    assert line in folded.split("\n") and len(folded) < 250 and "alike]" in folded


def test_like_errors_fold_only_if_they_differ_in_nothing_but_the_time():
    assert short(errors := LOG.replace("INFO", "ERROR"), "docker logs app") == errors
    assert "[+58 alike]" in short(re.sub(r"item/\d+", "item", errors), "docker logs app")


def test_progress_goes_unless_it_reports_trouble():
    fetched = "".join(f"npm http fetch GET 200 https://x/http-errors-{n}\n" for n in range(9))
    drawn = "\x1b[32m1%\rretrying after a timeout\r100%\x1b[0m\n"
    assert short(f"{fetched}npm http fetch GET 404 https://x/a\n{drawn}", "npm ci").split("\n")[:-1] == [
        "npm http fetch GET 404 https://x/a",
        "retrying after a timeout",
        "100%",
    ]


def test_json_stays_json_and_only_rows_that_repeat_go():
    rows = [
        *ROWS[:50],
        ROWS[50] | {"error": "No stock"},
        ROWS[51] | {"state": "held"},
        ROWS[52] | {"note": 1},
        *ROWS[53:],
    ]
    folded = short(json.dumps({"data": rows, "total": 9000}, indent=2).replace('"price": 0', '"price": 0.10'), "curl x")
    *kept, note = json.loads(folded)["data"]
    assert [row["id"] for row in kept] == ["r000", "r001", "r050", "r051", "r052"]
    assert "695 ordinary rows" in note and "0.10" in folded and '"total": 9000' in folded
    named = [{"id": n, "title": f"On {chr(103 + n % 20)} and {chr(103 + n // 20)}"} for n in range(60)]
    assert json.loads(short(json.dumps(named, indent=2), "gh api x"))[3:] == [list(row.values()) for row in named[2:]]


def test_a_diff_keeps_each_change_under_its_true_line_number():
    context = "".join(f" unchanged line {n}\n" for n in range(3))
    diff = "diff --git a/a b/a\nindex 1..2 100644\n--- a/a\n+++ b/a\n"
    diff += f"@@ -7,8 +7,8 @@ def f\n{context}--- old\n{context}+new\r\n end\n"
    assert short(diff, "git diff").split("\n")[:-1] == [
        "diff a",
        "@ -10 +10 def f",
        "--- old",
        "@ -14 +13",
        "+new\r",
    ]
    assert "unchanged" in short(diff.replace("-7,8", "-7,9"), "git diff") and short(diff, "git diff -U9") == diff


def test_a_message_that_repeats_is_shown_once_with_every_place():
    said = ": error: Name is not defined  [name-defined]\n"
    assert short(f"a.py:1{said}b.py:2: error: Other\nc.py:3{said}d.py:4{said}", "mypy").startswith(
        f"a.py:1{said}  same at c.py:3 d.py:4\nb.py:2"
    )


def test_a_cap_spares_failures_and_places():
    steps = [f"step {chr(103 + n % 20)}{chr(103 + n // 20)}" for n in range(300)]
    text = "\n".join([*steps[:150], "It failed", "why", "x", "see a.py:3", *steps[150:]])
    folded = short(text, "./run", Recipe.of_mode("rtk", Values(rtk_config=RtkConfig(max_lines_per_result=4))))
    assert "[148 lines cut]\nIt failed\nwhy\n[1 lines cut]\nsee a.py:3" in folded and short(text, "./run") == text


FRAGMENTS = [
    "\n",
    " ",
    "    ",
    "\r",
    "\x1b[",
    "|",
    "^",
    "a.py:1",
    ": ",
    "::",
    "ok 1 ",
    "---",
    "@@ -1 +1 @@",
    "+",
    "{",
    "[",
    "}",
    "]",
    '"',
    "- ",
    "[ref=e1]",
    "at ",
    "INFO ",
    "✓ ",
    "\ud800",
]
COMMANDS = [
    "pytest",
    "jest",
    "node --test",
    "go test",
    "cargo test",
    "ruff check",
    "eslint",
    "make",
    "mvn",
    "pip install x",
    "git diff",
    "git log",
    "git status",
    "ls -l",
    "rg x",
    "curl x",
    "docker logs x",
    "x",
    None,
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), st.sampled_from(COMMANDS), st.integers(1, 9))
def test_any_text_comes_out_no_longer_and_keeps_its_failure(text, command, times):
    failure = "FATAL: the disk is not writable (code 28)"
    whole = f"{text * times}\n\n{failure}\n\n{text}"
    done = RTK.tool_output(whole, command)
    assert failure in done.text and len(done.text) <= len(whole) and (not done.failed or "\ud800" in text)


def test_every_built_in_filter_compiles():
    assert all(each.drop_noise("\nplain") == "\nplain" and re.compile(each.commands) for each in built_in().values())


def test_a_tree_keeps_every_control_and_its_surroundings_and_json_stay_whole():
    page = f"### Page\n```yaml\n{TREE}  - 'textbox \"a: b\" [ref=x1]': typed\n"
    page += "  - generic [ref=x2] [cursor=pointer]: More\n```\nAfter"
    folded = short(page, None)
    assert folded.startswith('### Page\n```yaml\nlink "Item 0" [ref=b0]; €0; button "Buy" [disabled] [ref=d0]\n')
    assert 'textbox "a: b" [ref=x1]: typed\ngeneric [ref=x2] [cursor=pointer]: More' in folded and folded.endswith(
        "```\nAfter"
    )
    assert json.loads(short(json.dumps({"page": page, "n": 1}), None)) == {"page": folded, "n": 1}
    capped = short(page, None, Recipe.of_mode("rtk", Values(mcp_accessibility=TreeConfig(max_text_chars=500))))
    assert re.search(r"\[ref=\w+\]\n\[The tree is cut here, before \d+ more refs. For the rest", capped)


@pytest.mark.parametrize(
    ("text", "intensity", "expected"),
    [
        ("Could you please fix the bug in order to ship", "lite", "fix the bug to ship"),
        (
            "Basically, the test of a parser does not fail in 3 of the runs",
            "full",
            "test of parser does not fail in 3 of runs",
        ),
        (
            "It is not very slow, and really only a few of the calls are",
            "ultra",
            "It is not very slow, and only a few of calls are",
        ),
        (
            'Print "please wait for the end" and `the a b` to the file /a/the/b',
            "ultra",
            'Print "please wait for the end" and `the a b` to file /a/the/b',
        ),
        ("Use the plan a or the plan A with a and b", "full", "Use plan a or plan A with a and b"),
    ],
)
def test_prose(text, intensity, expected):
    assert caveman.compress(text, intensity) == expected


@pytest.mark.parametrize(
    "text",
    [
        "```\nplease keep the code\n```",
        "    return the value of the thing",
        "x = the value of the thing;",
        "TypeError: the value of the thing is not a number",
        "Ich denke an einen Test, a pedido do cliente",
        "<reminder>\nplease keep the file\n</reminder>",
    ],
)
def test_what_is_not_english_prose_stays_exact(text):
    assert caveman.compress(text, "ultra") == text


def test_a_drawn_tree_keeps_its_shape_and_names_a_repeated_branch():
    shared = "│ └─┬ ajv 8\n│   ├── uri 3\n│   └── equal 3\n"
    other = "├─┬ c 1\n│ └─┬ ajv 8\n│   ├── uri 4\n│   └── equal 3\n"
    assert short(f"app\n├─┬ a 1\n{shared}├─┬ b 1\n{shared}{other}├─┬ d 1\n{shared}", "npm ls --all").split("\n") == [
        *("app", " a 1", "  ajv 8", "   uri 3", "   equal 3", " b 1", "  ajv 8 [as above]"),
        *(" c 1", "  ajv 8", "   uri 4", "   equal 3", " d 1", "  ajv 8", "   uri 3", "   equal 3"),
        "[rtk folded 2 of 17 lines]",
    ]


def test_go_events_read_as_the_lines_they_hold():
    events = [{"Time": "t", "Action": "output", "Output": f"--- PASS: Test{n} (0.00s)\n"} for n in range(9)]
    events += [{"Time": "t", "Action": "output", "Output": "--- FAIL: TestX\n"}, {"Time": "t", "Action": "fail"}]
    text = "".join(json.dumps(each) + "\n" for each in events) + '{"Time": broken\n'
    assert short(text, "go test -json ./...") == '--- FAIL: TestX\n{"Time": broken\n[rtk folded 10 of 12 lines]'


def test_a_graph_of_commits_keeps_its_forks():
    def commit(head, second, rest, subject):
        return (
            f"{head}commit {'ab' * 20}\n{second}Author: dev <d@example.test>\n"
            f"{rest}Date:   Mon Jan 4 12:13:35 2027 +0000\n{rest}\n{rest}    {subject}\n{rest}\n"
        )

    text = commit("| * ", "|/  ", "|   ", "Sort") + commit("* ", "| ", "| ", "Start")
    assert short(text, "git log --graph").split("\n")[:3] == [
        "| * ababababab Jan 4 2027 dev Sort",
        "|/  ",
        "* ababababab Jan 4 2027 dev Start",
    ]


def test_a_boxed_excerpt_keeps_its_place_line_and_label():
    report = (
        "  ! no-unused-vars: 'b' is never used.\n   ,-[src/a.ts:2:10]\n 1 | import { a } from './a';\n"
        " 2 | import { b } from './b';\n   :          |\n   :          `-- imported here\n 3 | \n   `----\n"
    )
    assert short(report + "Found 1 warning and 0 errors.\n" * 2, "npx oxlint").split("\n")[:4] == [
        "  ! no-unused-vars: 'b' is never used.",
        " src/a.ts:2:10",
        " 2 | import { b } from './b';",
        "  ^ imported here",
    ]


def test_routine_events_fold_though_their_words_differ_and_trouble_stays():
    names = ["ash", "birch", "cedar", "elm", "fir", "larch", "maple", "oak", "pine", "yew"]
    lines = [f"10:00:{n:02} INFO cache hit for {name}" for n, name in enumerate(names)]
    lines.insert(4, "10:00:04 INFO cache hit for walnut, but its checksum is invalid")
    assert short("\n".join(lines), "docker logs app").split("\n")[:3] == [f"{lines[0]} [+8 alike]", lines[4], lines[-1]]


def test_only_the_projects_frames_of_a_rust_backtrace_stay():
    runtime = "".join(
        f"   {n}: core::panicking::f{n}\n             at /rustc/abc/library/core/x.rs:{n}\n" for n in range(5)
    )
    own = "   5: lockers::open\n             at ./src/lib.rs:9:5"
    assert short(f"stack backtrace:\n{runtime}{own}\n", "cargo test").startswith(f"stack backtrace:\n{own}\n")


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("total rows: 50{:02}", "total rows: 0"),
        ("deleted /data/{}.csv", "deleted /data/a.csv"),
        ("epoch {} loss 0.1", "epoch 9 loss 9.9"),
        ("job {} took 12ms", "job 9 took 9000ms"),
    ],
)
def test_a_change_a_total_or_an_odd_number_in_a_log_stays(usual, odd):
    lines = [f"2027-01-04 12:00:{n:02} INFO {odd if n == 9 else usual.format(n)}" for n in range(30)]
    assert lines[9] in short("\n".join(lines), "./etl").split("\n")


@pytest.mark.parametrize(
    "command", ["docker exec c cat a", "kubectl exec p -- cat a", "ssh h 'cat a'", "unzip -p a.zip a", "curl -s h/a"]
)
def test_a_file_that_is_read_indirectly_stays_exact(command):
    text = "    x.append(0)\r\n" * 200
    assert short(text, command, Recipe.of_mode("aggressive")) == text


@pytest.mark.parametrize(("count", "field"), [(40, "price"), (200, "line")])
def test_rows_that_are_few_or_name_places_all_stay(count, field):
    rows = [{"sku": f"a{n}", field: n * 13} for n in range(count)]
    _, *kept = json.loads(short(json.dumps(rows, indent=2), "curl x"))
    assert kept == [*rows[:2], *(list(row.values()) for row in rows[2:])]


def test_labels_that_hang_below_a_line_keep_their_columns():
    frame = '    3 |  printf("%s", x);\n      |          ~^   ~\n      |           |   int\n      |           char *'
    assert frame in short(f"a.c:3:12: warning: format\n{frame}\n" + "gcc -c a.c\n" * 9, "gcc -Wall a.c")
