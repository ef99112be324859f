"""Initial weights: a timm name, a local file, a model folder, the shipped model, or none."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv, clean_state_dict
from torch import Tensor

from kneeoa.errors import UserError
from kneeoa.models import hub
from kneeoa.models.bundle import SHIPPED_MODEL, SHIPPED_NAME, Bundle, load_bundle
from kneeoa.models.front_end import FrontEnd
from kneeoa.models.growth import can_grow, grow
from kneeoa.models.network import Network, create_backbone
from kneeoa.storage import checksum
from kneeoa.tasks import Task

PAPER_BACKBONE = "densenet169"


def _read_file(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        state = clean_state_dict(content.get("state_dict", content))
    except Exception as error:  # torch raises many types on files that are not its own.
        raise UserError(
            f"{path} is not a plain state dict of tensors. {hub.ALTERNATIVES}"
        ) from error
    # torchvision's DenseNet files spell norm1 as norm.1.
    return {re.sub(r"(denselayer\d+\.\w+)\.([12])\.", r"\1\2.", k): v for k, v in state.items()}


def _as_tuple(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


def _tagged(name: str) -> str:
    """A timm name with its weights tag spelled out."""
    known = timm.list_pretrained()
    if name in known:
        return name
    config = timm.get_pretrained_cfg(name) if name in timm.list_models() else None
    if config and config.tag:
        return f"{name}.{config.tag}"
    close = difflib.get_close_matches(name, known, 1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise UserError(f"{name} is no file, folder or timm weights name.{hint}\n{hub.ALTERNATIVES}")


@dataclass
class InitialWeights:
    """Weights that are found and ready to load.

    `source` is the full name or path. `name` has no path in it, so it is safe to hand on.
    """

    backbone: str
    source: str
    name: str
    file: Path | None = None
    bundle: Bundle | None = None

    def load_into(self, network: Network, task: Task) -> str:
        """Loads the weights, growing a shallower DenseNet. Returns what it did, for the record."""
        if self.bundle:
            state = self.bundle.network.backbone.state_dict()
        elif self.file is None:
            return "random weights"
        elif self.source == self.name:
            source = self.name.split(".")[0]
            state = create_backbone(network.architecture, self.name, self.file).state_dict()
            if source != self.backbone and not source.startswith("densenet"):
                state = {}
        else:
            state = _read_file(self.file)
        keep_head = self.bundle is not None and self.bundle.task.classes == task.classes
        grown = self._load_backbone(network, state, keep_head)
        if self.bundle:
            self._load_front_end(network, self.bundle.network)
        return f"{self.name}, grown into {self.backbone}" if grown else self.name

    def _load_backbone(self, network: Network, state: dict[str, Tensor], keep_head: bool) -> bool:
        own, config = network.backbone.state_dict(), network.backbone.pretrained_cfg
        for name in (f"{conv}.weight" for conv in _as_tuple(config["first_conv"])):
            if name in state and state[name].shape[1] == 3:
                state[name] = adapt_input_conv(1, state[name])
        if growing := can_grow(state, own):
            state = grow(state, own)
        head = tuple(f"{name}." for name in _as_tuple(config["classifier"]))
        for name, tensor in own.items():
            fits = name in state and state[name].shape == tensor.shape
            if name.startswith(head) and not keep_head:
                continue
            if fits:
                own[name] = state[name]
            elif not name.endswith("num_batches_tracked"):
                raise UserError(
                    f"The weights {self.source} do not fit {self.backbone}: they lack a matching "
                    f"{name}. Set model.backbone to their architecture."
                )
        if not growing and self.backbone.startswith("densenet") and can_grow(own, state):
            raise UserError(f"{self.source} is deeper than {self.backbone}. Set model.backbone.")
        network.backbone.load_state_dict(own)
        return growing

    def _load_front_end(self, network: Network, parent: Network) -> None:
        old, new = parent.front_end, network.front_end
        if not isinstance(old, FrontEnd):
            return
        if not isinstance(new, FrontEnd) or (
            parent.architecture.front_end != network.architecture.front_end
        ):
            raise UserError(
                f"{self.source} was trained with the front end {parent.architecture.front_end}. "
                "Keep model.front_end on, and model.transformer at those values."
            )
        state = old.state_dict()
        grids = (list(new.embed.grid_size), list(old.embed.grid_size))
        if grids[0] != grids[1]:
            state["position"] = resample_abs_pos_embed(state["position"], *grids, 0)
        new.load_state_dict(state)

    def checksum(self) -> str | None:
        return checksum(self.file) if self.file else None


def find_weights(weights: str, backbone: str = "auto") -> InitialWeights:
    """Finds, and if need be downloads, `weights`. `auto` is the backbone's default in timm.

    An `auto` backbone is that of the weights, except that DenseNet121 grows into DenseNet169.
    """
    if backbone != "auto" and backbone not in timm.list_models():
        close = ", ".join(difflib.get_close_matches(backbone, timm.list_models())) or "resnet18"
        raise UserError(f"model.backbone={backbone} is not a timm model. Did you mean {close}?")

    def backbone_or(own: str) -> str:
        return own if backbone == "auto" else backbone

    path = Path(weights).expanduser()
    if weights == "none":
        return InitialWeights(backbone_or(PAPER_BACKBONE), "none", "none")
    if weights == SHIPPED_NAME or (weights != "auto" and path.is_dir()):
        bundle = load_bundle(path)
        shipped = bundle.folder == SHIPPED_MODEL
        name = f"a kneeoa model trained from {bundle.initial_weights}"
        origin = (weights, "the shipped model") if shipped else (str(path.resolve()), name)
        return InitialWeights(backbone_or(bundle.architecture.backbone), *origin, bundle=bundle)
    if weights != "auto" and path.is_file():
        return InitialWeights(backbone_or(PAPER_BACKBONE), str(path.resolve()), path.name, path)
    name = _tagged(backbone_or(PAPER_BACKBONE) if weights == "auto" else weights)
    own = name.split(".")[0].replace("densenet121", PAPER_BACKBONE)
    return InitialWeights(backbone_or(own), name, name, hub.fetch(name))
