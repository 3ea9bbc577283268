"""The one search: a question put to partitions, on any device."""

from collections.abc import Sequence

import numpy as np

from kleor_dist.arrays import even_spans, spans
from kleor_dist.errors import DeviceError
from kleor_dist.kernels.candidates import Candidates, Question, join
from kleor_dist.kernels.device import Device, PartitionRef, QuestionTooLarge
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.ranking import Ranking


def search(
    device: Device, metric: Metric, refs: Sequence[PartitionRef], question: Question
) -> Candidates:
    """The question's features must be of a type that holds the cases' too."""
    count = len(question.anchors)
    # Side by side, the probes of a class are ruled in or out together.
    order = np.arange(count) if question.classes is None else np.argsort(question.classes)
    while True:
        try:
            return _sweep_all(device, metric, refs, question.about(order)).about(np.argsort(order))
        except QuestionTooLarge:
            break
        except MemoryError as error:
            reason = str(error)
        # Only out here has the attempt that failed let go of its arrays.
        if device.make_room():
            continue
        if count > 1:
            break
        raise DeviceError(
            f"Even one query does not fit in the memory of the device {device.name!r} ({reason}). "
            "Another process may have taken it: TensorFlow takes a whole card, unless "
            "TF_FORCE_GPU_ALLOW_GROWTH=true is set before it starts."
        )
    halves = [question.about(half) for half in even_spans(count, 2)]
    return join([search(device, metric, refs, half) for half in halves])


def _sweep_all(
    device: Device, metric: Metric, refs: Sequence[PartitionRef], question: Question
) -> Candidates:
    """What one partition finds limits the search of the next."""
    ranking = Ranking(metric, question)
    with device.sweeper(ranking) as sweeper:
        for ref, partition in device.load(refs):
            classes = question.class_numbers(partition.class_keys)
            permits = question.permits(ref)
            fitting = max(1, device.sweep_pairs // partition.cell_count)
            for span in spans(len(classes), min(device.sweep_probes, fitting)):
                sweeper.start(partition, ref.first_rows, span, classes[span], permits.about(span))
                # What a probe finds in its nearest cell rules out most of the others.
                sweeper.visit_nearest_cells()
                sweeper.visit_other_cells()
                sweeper.finish()
    return ranking.candidates()
