"""The local embedding model of the `semantic` extra. Until it is loaded, everything goes on without it."""

import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

import trio

from actors import Child
from omniroute.context.options import SemanticOptions
from omniroute.context.sources import Sources

if TYPE_CHECKING:
    from omniroute.context.vectors import Model

logger = logging.getLogger(__name__)
RETRY_AFTER_S = 600


class Embedder:
    def __init__(self, sources: Sources) -> None:
        self.child = Child("embedder", self._run)
        self._sources = sources
        self._installed = all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub", "numpy")))
        self._model: Model | None = None
        self._problem: str | None = None
        self._asked, self._loaded = trio.Event(), trio.Event()

    def model(self) -> "Model | None":
        """`None` while it is off or not loaded. Asking starts the loading."""
        if (name := self._wanted()) is None:
            self._model = None
        elif self._model is None or self._model.name != name:
            self._asked.set()
            return None
        return self._model

    async def ready_model(self) -> "Model":
        while (model := self.model()) is None:
            await self._loaded.wait()
        return model

    def describe(self) -> dict[str, Any]:
        loaded = self._model is not None and self._model.name == self._wanted()
        return {"installed": self._installed, "loaded": loaded, "problem": self._problem}

    def _wanted(self) -> str | None:
        options = self._sources.require("semantic", SemanticOptions).options if self._installed else None
        return options.model if options and options.enabled else None

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        while True:
            await self._asked.wait()
            changed = self._sources.changed
            try:
                if name := self._wanted():
                    self._model = await trio.to_thread.run_sync(_load, name, abandon_on_cancel=True)
                self._problem = None
            except Exception as error:  # The hub's client and the runtime each have their own kinds.
                self._problem = f"The model cannot be loaded: {error}"[:500]
                logger.warning("search goes by words alone. %s", self._problem)
                with trio.move_on_after(RETRY_AFTER_S):
                    await changed.wait()
            self._loaded.set()
            self._asked, self._loaded = trio.Event(), trio.Event()


def _load(name: str) -> "Model":
    from omniroute.context.vectors import Model

    return Model(name)
