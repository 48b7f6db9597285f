"""What tools print."""

PASSES = "".join(f"tests/test_a.py::test_error_{n} PASSED   [ {n}%]\n" for n in range(10, 60))
PYTEST = f"===== test session starts =====\n{PASSES}"
PYTEST += "tests/test_a.py::test_b FAILED   [ 99%]\n== 1 failed, 50 passed in 1s ==\n"
LOG = "".join(f"10:00:{n % 60:02} INFO served /item/{n} status=200\n" for n in range(100, 160))
ROWS = [{"id": f"r{n:03}", "state": "open", "price": n, "error": None} for n in range(700)]
TREE = "- generic [ref=e1]:\n  - list [ref=e2]:\n" + "".join(
    f'    - listitem [ref=a{n}]:\n      - link "Item {n}" [ref=b{n}] [cursor=pointer]:\n        - /url: /item/{n}\n'
    f'      - generic [ref=c{n}]: €{n}\n      - button "Buy" [disabled] [ref=d{n}]\n'
    for n in range(40)
)
