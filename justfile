# After the README's test command, `.venv/bin/just` lists these.
export PATH := justfile_directory() / ".venv/bin" + ":" + env("PATH")
set positional-arguments

[private]
list:
    @just --list

# Run the default tests
test *arguments:
    pytest -n auto "$@"

# Everything that CI checks
check:
    .ci/run

# Format, and apply safe lint fixes
format:
    ruff check --fix .
    ruff format .

# Time the product, and any peers; see `just bench --help`
bench *arguments:
    python -m tests.bench "$@"

# Simulate faults under 10,000 seeds, or as many as given; `just soak --seed N` repeats one
soak *arguments:
    python -m tests.simulation "$@"

# Drive the product with a real model and outside clients, which are installed under .e2e/
e2e *arguments:
    python -m tests.e2e "$@"

# Test the semantic and browser extras, and the dashboard in a browser. It downloads a model, and needs Chromium
extras:
    python3 -m venv .venv-extras && .venv-extras/bin/pip install -q -c requirements.lock -e '.[dev,semantic,browser]'
    .venv-extras/bin/pytest tests/extras/test_semantic.py
    unshare -rn sh -c 'ip link set lo up && .venv-extras/bin/pytest tests/extras/test_browser.py tests/extras/test_dashboard.py'

# Generate docs/tools.md and the Agent Skills catalog
docs:
    python -m tests.docs.reference
    python -m tests.docs.guides

# Run the catalog's examples, or those of the guides named
examples *arguments:
    python -m tests.docs.examples "$@"

# Pin every dependency again (needs uv)
lock *arguments:
    uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o requirements.lock "$@"
