"""Matrices that are read piece by piece, ahead of the work on them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.source import Source
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress

_PIECES_PER_THREAD = 2  # Evens out slow and quick pieces within a batch; two batches are held at a time.
# Many threads get only one piece each, and still more must share: 16 pieces a batch hold about 300 MB in all.
_USUAL_PIECES, _MOST_PIECES = 16, 32


@dataclass(frozen=True)
class Reader:
    """Consecutive ranges of rows, and a thread-safe function that reads one of them."""

    pieces: Sequence[slice]
    read: Callable[[slice], list[Block]]


@dataclass(frozen=True, kw_only=True)
class StreamSource(Source):
    """A source that holds only a few pieces at a time."""

    pieces: Sequence[slice]
    read: Callable[[slice], list[Block]]
    first: list[Block]
    """The first piece, which is read once and also serves as the sample."""

    def raw_head(self) -> Block:
        """Return the first block before any step."""
        return self.first[0]

    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Yield each batch while the next is being read. A batch is emptied when the next is asked for."""
        threads = parallel.n_threads()
        size = min(_PIECES_PER_THREAD * threads, max(threads, _USUAL_PIECES), _MOST_PIECES)
        waiting = iter(self.pieces[1:])
        readers = ThreadPoolExecutor(threads, "scpca_ext-read")
        try:
            with progress("reading", self.shape[0], "samples") as tracker:
                reads = deque(readers.submit(self.read, rows) for rows in islice(waiting, size))
                batch = list(self.first)
                while batch:
                    yield batch
                    tracker.advance(batch[-1].rows.stop - batch[0].rows.start)
                    batch.clear()  # The caller still holds the list, and would keep a third batch alive.
                    for _ in range(len(reads)):
                        batch += reads.popleft().result()
                        reads.extend(readers.submit(self.read, rows) for rows in islice(waiting, 1))
        finally:
            readers.shutdown(cancel_futures=True)
