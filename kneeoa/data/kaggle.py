"""Downloading a Kaggle data set."""

import logging
from pathlib import Path

from kneeoa.errors import UserError
from kneeoa.terminal import log


def download(handle: str) -> Path:
    """The data set's folder in kagglehub's cache, fetched if it is not there yet."""
    log.info(f"Fetching the data set {handle} from Kaggle, unless it is cached.")
    import kagglehub

    logging.getLogger("kagglehub").setLevel(logging.ERROR)
    try:
        return Path(kagglehub.dataset_download(handle))
    except Exception as error:  # kagglehub passes on the errors of several libraries.
        raise UserError(
            f"Kaggle did not deliver {handle}: {error}\nDownload and unpack "
            f"https://www.kaggle.com/datasets/{handle}, then pass data.source=FOLDER."
        ) from error
