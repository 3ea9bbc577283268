"""A card's `Device`."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from kleor_dist.kernels.cuda.card import Card
from kleor_dist.kernels.cuda.partition_cache import CardPartition, CardPartitionCache
from kleor_dist.kernels.cuda.sweeper import Sweeper
from kleor_dist.kernels.device import PartitionRef
from kleor_dist.kernels.ranking import Ranking


class Cuda:
    name = "cuda"
    sweep_probes = 16384  # A list of visitors numbers them in 16 bits.
    sweep_pairs = 2**26

    def __init__(self, card: Card, budget: int) -> None:
        """`budget` is how many bytes of partitions may stay on the card."""
        self.card, self._partitions = card, CardPartitionCache(card, budget)

    @contextmanager
    def sweeper(self, ranking: Ranking) -> Iterator[Sweeper]:
        with self.card.working():
            yield (sweeper := Sweeper(self.card, ranking))
            sweeper.pool.drain()

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, CardPartition]]:
        return self._partitions.fetch(refs)

    def make_room(self) -> bool:
        with self.card.working():
            shrunk = self._partitions.shrink()
            self.card.free_unused()
        return shrunk

    def own_memory(self) -> int:
        return self._partitions.budget

    def keep_only(self, keys: Container[str]) -> None:
        self._partitions.keep_only(keys)

    def give_back(self) -> None:
        """CuPy's pool keeps what is freed, where no other library or process can have it."""
        with self.card.working():
            self.card.free_unused()
        self._partitions.recover()
