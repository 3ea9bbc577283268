"""Running PyTorch in the threads of `model_pool`, and listening to a module's layers."""

import threading
from collections.abc import Iterable
from typing import Any

from kleor_dist.errors import InvalidInput, requiring
from kleor_dist.execution.devices import model_device
from kleor_dist.threads import Lock

_this_thread, _setting_threads = threading.local(), Lock()


def start(device: str) -> str:
    """Keep float32 whole; return the device that models run on."""
    with requiring("pretrained", "This model"):
        import torch

    if (chosen := model_device(device, torch.cuda.is_available())) == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return chosen


def use_one_core() -> None:
    """For a thread of the pool. A batch on each core is faster than all cores on each batch."""
    import torch

    if vars(_this_thread):
        return
    with _setting_threads:
        usual, _this_thread.is_set = torch.get_num_threads(), True
        torch.set_num_threads(1)
        # That also set the number for threads yet to start, which may be the user's own.
        (restoring := threading.Thread(target=torch.set_num_threads, args=[usual])).start()
        restoring.join()


class Tap:
    """Notes a tensor as it enters or leaves some modules, for each thread. The last to run wins."""

    def __init__(self, modules: Iterable[Any], after: bool) -> None:
        self._seen = threading.local()
        for module in modules:
            if after:
                module.register_forward_hook(lambda _, inputs, output: self._note(output))
            else:
                module.register_forward_pre_hook(lambda _, inputs: self._note(inputs[0]))

    def take(self) -> Any:
        if "tensor" not in vars(self._seen):
            raise InvalidInput("The module's forward pass never calls the chosen layer.")
        return vars(self._seen).pop("tensor")

    def _note(self, tensor: Any) -> None:
        self._seen.tensor = tensor.clone()  # An activation may follow, in place.
