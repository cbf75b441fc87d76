"""Rebuild the vectors of ImageNet's class names that ship in the package.

    python scripts/build_name_vectors.py

Embedding them takes a minute or two, which a first `add` should not have to wait for.
"""

import numpy as np
from safetensors.numpy import save
from timm.data import ImageNetInfo
from torchvision.models import ResNet50_Weights

from classgraft.backends import open_text_encoder
from classgraft.features.words import SHIPPED_ENCODER, SHIPPED_VECTORS, prompt


def main() -> None:
    # timm and transformers list every synonym of a class, and torchvision only the first.
    names = ImageNetInfo("imagenet-1k").label_descriptions()
    names += ResNet50_Weights.DEFAULT.meta["categories"]
    prompts = sorted({prompt(name, None, visual=True) for name in names})
    vectors = open_text_encoder(SHIPPED_ENCODER).embed(prompts).astype(np.float16)
    SHIPPED_VECTORS.write_bytes(save({"vectors": vectors}, {"prompts": "\n".join(prompts)}))
    print(f"Wrote {len(prompts):,} vectors to {SHIPPED_VECTORS.name}.")


if __name__ == "__main__":
    main()
