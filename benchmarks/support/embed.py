"""Write Fashion-MNIST's embeddings to a data folder. It needs timm, and downloads ResNet-18 from Hugging Face."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.support.workloads import FashionEmbeddings, FashionMnist

_BATCH = 500


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.support.embed", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    import timm
    import torch

    model = timm.create_model(FashionEmbeddings.model, pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    arrays = {}
    for part, (X, y) in zip(("train", "test"), FashionMnist().read(folder), strict=True):
        with torch.inference_mode():
            batches = torch.from_numpy(X).float().view(-1, 1, 28, 28).split(_BATCH)
            doubled = (torch.nn.functional.interpolate(batch, scale_factor=2) for batch in batches)
            arrays[f"X_{part}"] = torch.cat([model((images - mean) / std) for images in doubled]).numpy()
        arrays[f"y_{part}"] = y
    np.savez(folder / FashionEmbeddings.name, **arrays)


if __name__ == "__main__":
    main()
