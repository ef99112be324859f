"""The grading benchmark's peer: timm's DenseNet169 at 224 x 224, in bf16 and channels-last.

Reads files as people do, and writes a CSV file. Its weights only have to be loaded, not to be good.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset


class Files(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path]):
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        if (path := self.paths[index]).suffix == ".dcm":
            import pydicom

            image = Image.fromarray(pydicom.dcmread(path).pixel_array.astype(np.float32))
        else:
            image = Image.open(path).convert("L")
        pixels = torch.tensor(np.asarray(image.resize((224, 224)), np.float32))[None]
        return (pixels - pixels.mean()) / (pixels.std() + 1e-6)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--views", type=int, default=1, help="2 adds the mirror image")
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()
    paths = sorted(args.path.rglob("*.*")) if args.path.is_dir() else [args.path]
    model = timm.create_model("densenet169", in_chans=1, num_classes=5)
    model.load_state_dict(load_file(args.weights))
    bf16 = torch.cpu._is_avx512_bf16_supported()
    kind: dict[str, Any] = {"memory_format": torch.channels_last}
    kind["dtype"] = torch.bfloat16 if bf16 else torch.float32
    model.eval().to(**kind)
    names = iter(paths)
    with args.out.open("w", newline="") as file:
        for images in DataLoader(Files(paths), args.batch_size):
            views = [images, images.flip(3)][: args.views]
            answers = torch.stack([model(view.to(**kind)).float().softmax(1) for view in views])
            for row in answers.mean(0).tolist():
                csv.writer(file).writerow([next(names), np.argmax(row), *row])


if __name__ == "__main__":
    main()
