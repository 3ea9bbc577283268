"""The processor's `Device`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from kleor_dist.kernels.cpu.open_partition import OpenPartition
from kleor_dist.kernels.cpu.sweeper import Sweeper
from kleor_dist.kernels.device import Device, PartitionRef
from kleor_dist.kernels.ranking import Ranking


class Cpu:
    name = "cpu"
    sweep_probes = 4096
    sweep_pairs = 2**24

    def sweeper(self, ranking: Ranking) -> AbstractContextManager[Sweeper]:
        return nullcontext(Sweeper(ranking))

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, OpenPartition]]:
        return ((ref, ref.derived(self.name, partial(_open, ref))) for ref in refs)

    def make_room(self) -> bool:
        return False

    def own_memory(self) -> None:
        return None


def _open(ref: PartitionRef) -> OpenPartition:
    return OpenPartition(ref.open())


CPU: Device = Cpu()
