"""Finding a pretrained model's files, and reading what they say without importing PyTorch."""

import hashlib
import json
import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import xxhash

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound, requiring
from kleor_dist.store.manifest import Pretrained

# No pickles and no code are even fetched.
_WANTED = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]
# Classes of its own, or kernels that transformers would fetch from another repository.
_NAMES_CODE = re.compile(r'"(auto_map|quantization_config)"|_implementation\w*"\s*:\s*("[^"]*/|\{)')


def locate(name: str | os.PathLike[str], revision: str | None) -> Pretrained:
    """A model on the hub is pinned to a commit, and a folder to a digest of its files."""
    if isinstance(name, os.PathLike) or os.path.isdir(name) or name.startswith(("/", ".", "~")):
        if revision is not None:
            raise InvalidInput("revision is for a model on the hub; a folder is taken as it is.")
        folder = Path(os.path.abspath(os.path.expanduser(name)))
        return Pretrained(str(folder), _digest_of(folder))
    return Pretrained(name, _download(name, revision).name)


def folder_of(model: Pretrained) -> Path:
    """With the very files that were pinned."""
    if not os.path.isabs(model.name):
        return _download(model.name, model.revision)
    if _digest_of(Path(model.name)) != model.revision:
        raise InvalidInput(
            f"The model in {model.name} has changed since the index was built. Put it back, or "
            "build the index again with it."
        )
    return Path(model.name)


def read_json(folder: Path, name: str) -> Any:
    """Empty if there is no such file."""
    try:
        return json.loads((folder / name).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InvalidInput(f"{folder / name} is not JSON: {error}.") from error


def takes_images(folder: Path) -> bool:
    has_text = any(folder.glob("tokenizer*"))
    has_images = "pretrained_cfg" in read_json(folder, "config.json") or any(
        folder.glob("*processor_config.json")
    )
    if has_images == has_text:
        found = "both a tokenizer and a processor" if has_text else "no tokenizer and no processor"
        raise InvalidInput(
            f"{folder} has {found}. A pretrained model must take only images or only text, and "
            "have its processor or tokenizer saved beside it."
        )
    return has_images


def require_safe(model: Pretrained, folder: Path) -> None:
    if not any(folder.glob("model*.safetensors")):
        raise InvalidInput(
            f"{model.name} has no safetensors weights, and loading any others could run code. If "
            "you trust it, load it yourself and write it with save_pretrained()."
        )
    if any(
        _NAMES_CODE.search(json.dumps(read_json(folder, path.name)))
        for path in folder.glob("*config.json")
    ):
        raise InvalidInput(
            f"{model.name} needs code of its own, which is never run here. If you trust it, "
            "load it yourself, and give a function that calls it as the projection."
        )


def _download(name: str, revision: str | None) -> Path:
    with requiring("pretrained", "A pretrained model"):
        from huggingface_hub import snapshot_download
        from tqdm import tqdm

    class Quiet(tqdm):  # type: ignore[type-arg]
        """Shown only on a terminal, and only for a real download."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options.update(disable=None, delay=2, leave=False)
            super().__init__(*arguments, **options)

    patterns: dict[str, Any] = {"allow_patterns": _WANTED, "ignore_patterns": _UNWANTED}
    try:
        return Path(snapshot_download(name, revision=revision, tqdm_class=Quiet, **patterns))
    except Exception as error:  # Its own, and those of whichever HTTP library it uses.
        raise NotFound(
            f"Cannot get {name} from the Hugging Face hub or its cache: "
            f"{str(error).strip().splitlines()[0]} Check the name, or give a folder."
        ) from error


def _digest_of(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise NotFound(f"There is no model in {folder}: it has no config.json.")
    files = [
        *folder.glob("*"),
        *folder.glob("[0-9]*_*/*"),
    ]  # The latter are sentence-transformers'.
    wanted = sorted(path for path in files if any(fnmatch(path.name, each) for each in _WANTED))

    def checksum(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

    return digest([(str(path.relative_to(folder)), checksum(path)) for path in wanted])
