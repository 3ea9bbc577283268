"""A pretrained model in memory, with its own processor or tokenizer."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kleor_dist.arrays import to_numpy
from kleor_dist.errors import InvalidInput, KleorError, requiring
from kleor_dist.images.pictures import Picture
from kleor_dist.models.batches import turn_on
from kleor_dist.models.outputs import choose_output
from kleor_dist.models.pretrained.files import read_json, takes_images
from kleor_dist.models.pretrained.pooling import Pooling
from kleor_dist.models.torch.runtime import Tap
from kleor_dist.schema.predictions import ModelOutput, OutputKind
from kleor_dist.threads import Lock

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}


class Network:
    def __init__(self, folder: Path, layer: str, choice: str | int | None, device: str) -> None:
        with requiring("pretrained", "A pretrained model"):
            import torch
            import transformers

        self.takes_images, self._device, self._layer = takes_images(folder), device, layer
        config, self._tokenizing = read_json(folder, "config.json"), Lock()
        task = "ImageClassification" if self.takes_images else "SequenceClassification"
        named = "".join(config.get("architectures") or ())
        self._classifies = named.endswith(task) or (
            "pretrained_cfg" in config and config.get("num_classes", 0) > 0
        )
        kind = getattr(transformers, f"AutoModelFor{task}" if self._classifies else "AutoModel")
        with _loading(transformers, folder):
            model, found = kind.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, **_NO_CODE
            )
            preparer = (
                transformers.AutoImageProcessor if self.takes_images else transformers.AutoTokenizer
            )
            self._preparer = preparer.from_pretrained(folder, **_NO_CODE)
        self._model = model.to(device).eval()
        self._has_pooler = not _lacks_pooler(found["missing_keys"], folder, needed=self._classifies)
        self._pooling = Pooling() if self.takes_images or self._classifies else Pooling.read(folder)
        self._output = _output_of(model.config) if self._classifies else ModelOutput()
        self.chosen = choose_output({"logits": self._output}, choice)
        if self._classifies:
            linear = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
            self._tap = Tap(linear[-1:], after=False)
        elif layer == "logits":
            raise InvalidInput('The model has no head, so no logits; use the layer "penultimate".')

    def pixels_of(self, picture: Picture) -> Any:
        return self._preparer(picture.image(upright=True), return_tensors="pt")["pixel_values"][0]

    @property
    def most_tokens(self) -> int:
        """A longer text is cut, as the model could not take it."""
        positions = getattr(self._model.config, "max_position_embeddings", None) or 2**20
        return int(self._pooling.most_tokens or min(self._preparer.model_max_length, positions))

    @property
    def pad_token(self) -> int:
        return int(self._preparer.pad_token_id or 0)

    def tokens_of(self, texts: list[str]) -> Any:
        texts = [each.lower() for each in texts] if self._pooling.lowers_case else texts
        with self._tokenizing:  # A tokenizer keeps the options of its last call.
            return self._preparer(
                texts, truncation=True, max_length=self.most_tokens, return_attention_mask=True
            )

    def predict(self, batch: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        import torch

        with turn_on(self._device), torch.no_grad():
            given = {name: torch.tensor(each, device=self._device) for name, each in batch.items()}
            if self.takes_images:
                given["pixel_values"] = given["pixel_values"].to(self._model.dtype)
            result = self._model(**given)
            if not self._classifies:
                return to_numpy(self._embedding(result, given)), None
            features, logits = self._tap.take(), result.logits
            features = logits if self._layer == "logits" else features
            if features.ndim != 2:
                raise InvalidInput('The model\'s head takes every token; use the layer "logits".')
            values = logits.sigmoid() if self._output.kind is OutputKind.MULTI_LABEL else logits
            return to_numpy(features), self.chosen.values(to_numpy(values))

    def _embedding(self, result: Any, given: dict[str, Any]) -> Any:
        if not self.takes_images:
            return self._pooling(result.last_hidden_state, given["attention_mask"])
        if self._has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        return result.last_hidden_state[:, 0]


@contextmanager
def _loading(transformers: Any, folder: Path) -> Iterator[None]:
    """Quietly, since what its report would say is checked here."""
    logging = transformers.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with requiring("pretrained", "This model"):
            yield
    except (KleorError, MemoryError):
        raise
    except Exception as error:
        raise InvalidInput(f"Cannot load the model in {folder}: {str(error)[:400]}") from error
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _lacks_pooler(missing: Any, folder: Path, *, needed: bool) -> bool:
    """Weights that a file lacks would be random, and other ones in each process."""
    if others := sorted(key for key in missing if needed or "pooler" not in key):
        raise InvalidInput(
            f"The model in {folder} lacks the weights {others[0]}, so it is not trained."
        )
    return bool(missing)


def _output_of(config: Any) -> ModelOutput:
    names = tuple(str(config.id2label[number]) for number in range(config.num_labels))
    if len(names) == 1:
        return ModelOutput(OutputKind.AMOUNT, 1)
    kinds = {"multi_label_classification": OutputKind.MULTI_LABEL, "regression": OutputKind.UNKNOWN}
    kind = kinds.get(config.problem_type, OutputKind.LOGITS)
    is_default = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    return ModelOutput(kind, len(names), () if is_default else names)
