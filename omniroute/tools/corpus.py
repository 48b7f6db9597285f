"""Tools for the local corpus."""

from typing import Annotated

from msgspec import Meta

from omniroute.context.corpus import Corpus
from omniroute.tools.declaration import Result, tool

_Line = Annotated[int, Meta(ge=1)]


@tool("read:local-corpus")
async def local_corpus_status(corpus: Corpus) -> Result:
    """Report what the local corpus has indexed, and which files it skipped and why."""
    return await corpus.status()


@tool("read:local-corpus", verbatim=True)
async def local_corpus_search(
    corpus: Corpus,
    *,
    query: Annotated[str, Meta(min_length=1, max_length=500)],
    limit: Annotated[int, Meta(ge=1, le=20)] = 10,
    refresh: bool = False,
) -> Result:
    """Search the owner's folder of documents for passages with every word of the query."""
    return await corpus.search(query.strip(), limit, refresh=refresh)


@tool("read:local-corpus", verbatim=True)
async def local_corpus_read(
    corpus: Corpus,
    *,
    relative_path: Annotated[str, Meta(min_length=1, max_length=2048)],
    start_line: _Line = 1,
    end_line: _Line | None = None,
) -> Result:
    """Read up to 400 lines of a file in the local corpus."""
    return await corpus.read(relative_path, start_line, end_line)


TOOLS = (local_corpus_status, local_corpus_search, local_corpus_read)
