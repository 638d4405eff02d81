"""Pretrained models: which revision a name means, and getting its files."""

from functools import cache
from pathlib import Path

lazy from huggingface_hub import constants, snapshot_download

from owpa_utils.errors import OwpaError
from owpa_utils.files import sha256

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# Revision, and checksum of model.safetensors, of the models that the book and its tests use.
PINNED = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": (
        "31b70e2e869a7173562077fd711b654946d38674",
        "f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8",
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
    ),
    "facebook/dinov2-small": (
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "facebook/vjepa2-vitl-fpc64-256": (
        "b3c1679b7c34d3255ef3547f27c7b226aefab26f",
        "25466aef85727d16546c6cf8c99f12fcfad9cbca8225d45f23685e2e025b786b",
    ),
}
_NEEDED = ("config.json", "model.safetensors")
_FILES = ["*.json", "model*.safetensors", "merges.txt", "*.jinja"]


def revision(name: str) -> str:
    """Identifies the weights. A pinned model needs no download for this."""
    if Path(name).is_dir():
        return ",".join(sha256(path) for path in sorted(model_folder(name).glob("*.safetensors")))
    return PINNED[name][0] if name in PINNED else model_folder(name).name


def identity(name: str) -> list[str]:
    """The revision, and for a folder also its settings and tokenizer."""
    others = sorted(Path(name).glob("*.j*")) if Path(name).is_dir() else []
    return [revision(name), *map(sha256, others)]


def cached(name: str) -> Path | None:
    """The folder of a pinned model that is already here, and so needs no network."""
    if name not in PINNED:
        return None
    folder = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    folder /= PINNED[name][0]
    return folder if all((folder / f).is_file() for f in _NEEDED) else None


def anchored(name: str) -> str:
    """A folder's absolute path, since workers may have another working folder; else the name."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name and folder.is_dir() else name


@cache
def _download(name: str, commit: str | None) -> Path:
    # A huge value is how people say "never time out", but httpx2's connect overflows at 25 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    return Path(snapshot_download(name, revision=commit, allow_patterns=_FILES))


def model_folder(name: str) -> Path:
    """The folder of a model given by path or by its Hugging Face name, downloaded if need be."""
    folder = cached(name) or Path(name).expanduser()
    commit, checksum = PINNED.get(name, (None, None))
    if not folder.is_dir():
        try:
            folder = _download(name, commit)
        except (OSError, ValueError) as error:
            raise OwpaError(
                f"cannot get the model {name!r} ({type(error).__name__}): check its name, give "
                "a folder that holds it, or run `owpa prefetch` while online"
            ) from error
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise OwpaError(f"the model {name!r} has no config.json and safetensors weights")
    if checksum and sha256(folder / "model.safetensors") != checksum:
        raise OwpaError(f"the download of {name} is damaged: delete {folder.parents[1]}")
    return folder
