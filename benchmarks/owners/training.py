"""Fine-tune a whole network on a few classes, the usual way."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from timm.models import save_for_hf

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "resnet18.a1_in1k"
SIDE, BATCH_SIZE = 128, 16
TEXT_EPOCHS, IMAGE_EPOCHS = 6, 8
#: A model of three classes would otherwise stop after a few steps.
LEAST_STEPS = 80


def fine_tune_text(
    texts: list[str], labels: np.ndarray, classes: list[str], folder: Path, backbone: str = MINILM
) -> None:
    """AdamW with a linear decay. The word embeddings stay fixed."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        backbone, id2label=dict(enumerate(classes))
    ).train()
    model.base_model.embeddings.requires_grad_(False)
    inner = {name: ".layer." in name for name, _ in model.named_parameters()}
    groups = [
        {"params": [p for name, p in model.named_parameters() if inner[name] == deep], "lr": rate}
        for deep, rate in [(True, 1e-4), (False, 3e-3)]
    ]
    lengths = torch.tensor([len(text) for text in texts])

    def epoch() -> list[torch.Tensor]:
        # Texts of like length share a batch, which halves the padding.
        batches = (lengths * (1 + torch.rand(len(texts)) / 2)).argsort().split(BATCH_SIZE)
        return [batches[index] for index in torch.randperm(len(batches))]

    def loss(rows: np.ndarray) -> torch.Tensor:
        inputs = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        return model(**inputs, labels=torch.tensor(labels[rows])).loss

    _descend(groups, epoch, loss, TEXT_EPOCHS)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def fine_tune_images(
    paths: Sequence[Path],
    labels: np.ndarray,
    classes: list[str],
    folder: Path,
    backbone: str = RESNET,
) -> None:
    """AdamW with a linear decay, on random crops and flips."""
    torch.manual_seed(0)
    size = {"input_size": (3, SIDE, SIDE), "test_input_size": (3, SIDE, SIDE)}
    model = timm.create_model(
        backbone, pretrained=True, num_classes=len(classes), pretrained_cfg_overlay=size
    ).train()
    transform = timm.data.create_transform(SIDE, is_training=True, scale=(0.4, 1), color_jitter=0)
    images = [Image.open(path).convert("RGB") for path in paths]

    def loss(rows: np.ndarray) -> torch.Tensor:
        logits = model(torch.stack([transform(images[row]) for row in rows]))
        return torch.nn.functional.cross_entropy(logits, torch.tensor(labels[rows]))

    def epoch() -> list[torch.Tensor]:
        return list(torch.randperm(len(images)).tensor_split(-(-len(images) // BATCH_SIZE)))

    _descend([{"params": model.parameters(), "lr": 1e-3}], epoch, loss, IMAGE_EPOCHS)
    save_for_hf(model, folder, {"label_names": classes}, safe_serialization=True)


def _descend(groups: list[dict], epoch, loss, epochs: int) -> None:
    batches = [batch for _ in range(epochs) for batch in epoch()]
    while len(batches) < LEAST_STEPS:
        batches += epoch()
    optimiser = torch.optim.AdamW(groups, fused=True)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 10, steps)
    for batch in batches:
        loss(batch.numpy()).backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
