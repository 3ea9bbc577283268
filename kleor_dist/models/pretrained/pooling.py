"""From a text model's vector for each token to one for the text, as its authors set it up."""

from pathlib import Path
from typing import Any, NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.models.pretrained.files import read_json

_MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "lasttoken"}


class Pooling(NamedTuple):
    """By default, what sentence-transformers does with a model that says nothing."""

    mode: str = "mean"
    normalises: bool = False
    most_tokens: int | None = None
    lowers_case: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Pooling":
        steps = {s["type"].rpartition(".")[2]: s["path"] for s in read_json(folder, "modules.json")}
        config = read_json(folder, f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
        flags = [key.removeprefix("pooling_mode_") for key in config if config[key] is True]
        modes = [_MODES.get(flag, flag) for flag in flags if flag != "include_prompt"]
        mode = config.get("pooling_mode") or "+".join(modes) or "mean"
        unknown = sorted(steps.keys() - {"Transformer", "Pooling", "Normalize"})
        unknown += [f"{mode} pooling"] * (mode not in _MODES.values())
        if read_json(folder, "config_sentence_transformers.json").get("default_prompt_name"):
            unknown.append("a default prompt")
        if unknown:
            raise InvalidInput(
                f"The model uses {unknown[0]}, which only sentence-transformers has. Give "
                "projection=SentenceTransformer(name).encode instead."
            )
        text = read_json(folder, "sentence_bert_config.json")
        return cls(
            mode, "Normalize" in steps, text.get("max_seq_length"), bool(text.get("do_lower_case"))
        )

    def __call__(self, tokens: Any, mask: Any) -> Any:
        """Padding is on the right."""
        import torch

        if self.mode == "mean":
            pooled = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        elif self.mode == "max":
            pooled = tokens.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
        else:
            pooled = tokens[range(len(tokens)), 0 if self.mode == "cls" else mask.sum(1) - 1]
        return torch.nn.functional.normalize(pooled) if self.normalises else pooled
