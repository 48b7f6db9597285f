import pytest


@pytest.fixture(autouse=True)
def words_alone(monkeypatch):
    """Even where the extras are installed: tests/extras covers those."""
    for module in ("embedder", "web.browser"):
        monkeypatch.setattr(f"omniroute.context.{module}.find_spec", lambda name: None)
