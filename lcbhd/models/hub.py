"""ImageNet weights from timm's repositories on the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache

from lcbhd.files import cache_folder
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

FILE_NAME = "model.safetensors"


def imagenet_file(name: str) -> Path:
    """For a name such as resnet18.a1_in1k. The network is used only if no copy is here."""
    repository, by_hand = f"timm/{name}", cache_folder() / f"{name}.safetensors"
    if by_hand.exists():
        return by_hand
    if isinstance(cached := try_to_load_from_cache(repository, FILE_NAME), str):
        return Path(cached)
    progress.note(f"Downloading {repository} from the Hugging Face hub. It is kept for later runs.")
    try:
        return Path(hf_hub_download(repository, FILE_NAME))
    except Exception:  # the hub and its HTTP client have many kinds of error
        raise UserError(
            f"Cannot download {repository}. Either fetch {hf_hub_url(repository, FILE_NAME)} on "
            f"another machine and save it as {by_hand}, or train without it: --init scratch."
        ) from None
