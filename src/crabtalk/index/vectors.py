"""Passages' embeddings. They all come from one model, and numpy is imported only to use them."""

import itertools
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Matrix = NDArray[np.float32]

Vector = bytes
"""32-bit floats."""
VECTORS_PER_HIT = 20


class EmbeddingSpace(NamedTuple):
    """The embedding model that the stored vectors come from."""

    model: str
    size: int
    """Bytes in a vector."""
    baseline: float
    """The cosine of unrelated texts: near 0 with some models, and over 0.7 with others."""

    @classmethod
    def of(cls, model: str, unrelated: Sequence[Vector]) -> "EmbeddingSpace":
        rows = _normalised(unrelated)
        count = len(unrelated)
        mean = (float((rows.sum(axis=0) ** 2).sum()) - count) / (count * (count - 1))
        return cls(model, len(unrelated[0]), min(max(mean, 0.0), 0.95))


class PendingText(NamedTuple):
    """A text that has yet to be embedded."""

    row: int
    text: str


class VectorStore:
    """The stored embeddings, and the nearest-neighbour search over them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._loaded: tuple[NDArray[np.int64], Matrix] | None = None
        self._gone: set[int] = set()
        self._new: list[tuple[int, Vector]] = []
        stored = db.execute("SELECT * FROM space").fetchone()
        self.space = EmbeddingSpace(*stored) if stored else None

    def reset(self, space: EmbeddingSpace | None) -> None:
        self._db.execute("UPDATE vectors SET vector = NULL WHERE vector IS NOT NULL")
        self._db.execute("DELETE FROM space")
        self._db.executemany("INSERT INTO space VALUES (?, ?, ?)", [space] if space else [])
        self.space = space
        self._loaded = None

    def expect(self, passage: int, texts: Iterable[str]) -> None:
        """Note texts that stand for `passage`, to be embedded later."""
        self._db.executemany(
            "INSERT INTO vectors VALUES (?, ?, NULL)", ((passage, text) for text in texts)
        )

    def remove(self, passage: int) -> None:
        self._db.execute("DELETE FROM vectors WHERE passage = ?", (passage,))
        if self._loaded:
            self._gone.add(passage)
            self._new = [new for new in self._new if new[0] != passage]

    def waiting(self, limit: int) -> list[PendingText]:
        query = "SELECT rowid, text FROM vectors INDEXED BY unembedded WHERE vector IS NULL LIMIT ?"
        return [PendingText(*row) for row in self._db.execute(query, (limit,))]

    def fill(
        self, space: EmbeddingSpace, waiting: Sequence[PendingText], vectors: Sequence[Vector]
    ) -> None:
        if space != self.space:
            return  # The index was started over while these were made.
        # The text is compared because the row may have gone to another passage meanwhile.
        query = "SELECT passage FROM vectors WHERE rowid = ? AND text = ? AND vector IS NULL"
        for wanted, vector in zip(waiting, vectors, strict=True):
            if found := self._db.execute(query, wanted).fetchone():
                change = "UPDATE vectors SET vector = ? WHERE rowid = ?"
                self._db.execute(change, (vector, wanted.row))
                if self._loaded:
                    self._new.append((found[0], vector))

    def similarities(
        self, span: tuple[int, int], query: Sequence[Vector], limit: int, also: Collection[int] = ()
    ) -> dict[int, float]:
        """The passages nearest to any of `query`, and those in `also`. 0 is unrelated, 1 alike."""
        import numpy as np

        if not self.space or len(query[0]) != self.space.size:
            return {}
        passages, matrix = self._current(self.space.size)
        rows = np.flatnonzero((passages >= span[0]) & (passages <= span[1]))
        # Not `@`: the threads of BLAS spin on every core for longer than this takes.
        cosines = np.max([np.vecdot(matrix, one) for one in _normalised(query)], axis=0)[rows]
        passages = passages[rows]
        baseline = self.space.baseline
        # A long passage has several vectors, and is as near as the nearest.
        count = min(limit * VECTORS_PER_HIT, len(rows))
        nearest = np.argpartition(-cosines, count - 1)[:count] if count else rows
        chosen = np.union1d(nearest, np.flatnonzero(np.isin(passages, list(also))))
        chosen = chosen[np.argsort(-cosines[chosen])]
        found: dict[int, float] = {}
        for passage, cosine in zip(
            passages[chosen].tolist(), cosines[chosen].tolist(), strict=True
        ):
            found.setdefault(passage, (cosine - baseline) / (1 - baseline))
        wanted = {*itertools.islice(found, limit), *also}
        return {passage: similarity for passage, similarity in found.items() if passage in wanted}

    def _current(self, size: int) -> "tuple[NDArray[np.int64], Matrix]":
        import numpy as np

        if self._loaded is None:
            self._loaded = np.empty(0, np.int64), np.empty((0, size // 4), np.float32)
            query = "SELECT passage, vector FROM vectors WHERE vector IS NOT NULL"
            self._gone = set()
            self._new = self._db.execute(query).fetchall()
        passages, matrix = self._loaded
        if self._gone:
            kept = ~np.isin(passages, list(self._gone))
            passages = passages[kept]
            matrix = matrix[kept]
        if self._new:
            added, vectors = zip(*self._new, strict=True)
            if any(not isinstance(vector, bytes) or len(vector) != size for vector in vectors):
                raise sqlite3.DatabaseError("a vector is damaged")
            passages = np.append(passages, added)
            matrix = np.vstack([matrix, _normalised(vectors)])
        self._loaded = (passages, matrix)
        self._gone = set()
        self._new = []
        return self._loaded


def _normalised(vectors: Sequence[Vector]) -> "Matrix":
    import numpy as np

    rows = np.nan_to_num(np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1))
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return rows
