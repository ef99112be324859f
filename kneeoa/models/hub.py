"""Fetching timm weights from the Hugging Face hub, without waiting long on a dead connection."""

from pathlib import Path

import huggingface_hub
import timm

from kneeoa.errors import UserError
from kneeoa.terminal import log

_FILE = "model.safetensors"
TIMEOUT_SECONDS = 20
ALTERNATIVES = (
    "model.weights takes a timm name such as densenet121.ra_in1k (grown into DenseNet169), "
    "a local .safetensors or .pth file, a run's model/ folder, kneeoa for the shipped model, "
    "or none for random weights."
)


def fetch(name: str) -> Path:
    """The cached weights file of a timm model. A cached file costs no network call."""
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise UserError(f"timm has no downloadable weights for {name}. {ALTERNATIVES}")
    repository = config.hf_hub_id
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    url = huggingface_hub.hf_hub_url(repository, _FILE)
    log.info(f"Downloading the weights {name} from {url}")
    try:
        # The download retries for minutes and hides the server's answer; this does neither.
        huggingface_hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # The hub passes on the errors of its HTTP library.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the hub answered {status}" if status else f"{type(error).__name__}: {error}"
        raise UserError(
            f"The weights {name} are out of reach ({cause}).\n{ALTERNATIVES}"
        ) from error
