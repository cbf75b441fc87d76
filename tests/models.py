"""Tiny seeded models of every family, and inputs for them. None needs a download."""

import string

import numpy as np
from PIL import Image

CLASSES = ["horse", "tiger", "rose", "daisy", "castle", "mosque"]
INTENTS = ["card lost", "card arrival", "top up", "exchange rate"]
TEXTS = [
    "my card is lost",
    "when does my new card arrive",
    "how do i top up",
    "what is the exchange rate for a transfer today",
    "close my account",
]
WORDS = sorted(
    {word for text in [*CLASSES, *INTENTS, *TEXTS] for word in text.split()}
    | {"a", "photo", "of", "zebra", "pagoda", "dahlia", "red", "panda"}
)
SIZE = 32
_LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def images(count=5, seed=0):
    """Return unlike RGB images of several sizes."""
    random = np.random.default_rng(seed)
    return [
        Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize(
            tuple(random.integers(40, 90, 2).tolist())
        )
        for _ in range(count)
    ]


def seeded(build, seed=0):
    """Build a torch model in eval mode. No tensor stays at the zeros or ones it starts with."""
    import torch

    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = build()
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


def timm_model(classes=CLASSES, architecture="test_resnet", seed=0, **arguments):
    """Return a live timm model that reads 32-pixel images and names its classes."""
    import timm

    config = {"input_size": (3, SIZE, SIZE), "label_names": list(classes)}
    return seeded(
        lambda: timm.create_model(
            architecture, num_classes=len(classes), pretrained_cfg_overlay=config, **arguments
        ),
        seed,
    )


def timm_folder(folder, classes=CLASSES, seed=0):
    from timm.models._hub import save_for_hf

    model = timm_model(classes, seed=seed)
    save_for_hf(model, folder, {"label_names": list(classes)}, safe_serialization=True)
    return folder


def _labels(classes):
    return {
        "id2label": dict(enumerate(classes)),
        "label2id": {name: row for row, name in enumerate(classes)},
    }


def image_processor():
    from transformers import ViTImageProcessor

    return ViTImageProcessor(size={"height": SIZE, "width": SIZE})


def vit_model(classes=CLASSES, seed=0):
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(image_size=SIZE, patch_size=8, **_LAYERS, **_labels(classes))
    return seeded(lambda: ViTForImageClassification(config), seed)


def vit_folder(folder, classes=CLASSES, seed=0):
    return saved(folder, vit_model(classes, seed), image_processor())


def tokenizer():
    """Return a WordPiece tokenizer that can spell any word of letters and digits."""
    from transformers import BertTokenizer

    characters = string.ascii_lowercase + string.digits
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = dict.fromkeys([*special, *WORDS, *characters, *(f"##{c}" for c in characters), "."])
    return BertTokenizer(
        vocab={word: index for index, word in enumerate(words)}, model_max_length=32
    )


def _text_config():
    return {"vocab_size": len(tokenizer()), "max_position_embeddings": 32, **_LAYERS}


def bert_model(classes=INTENTS, seed=0, multi_label=False):
    from transformers import BertConfig, BertForSequenceClassification

    problem = "multi_label_classification" if multi_label else None
    config = BertConfig(problem_type=problem, **_text_config(), **_labels(classes))
    return seeded(lambda: BertForSequenceClassification(config), seed)


def bert_folder(folder, classes=INTENTS, seed=0, multi_label=False):
    return saved(folder, bert_model(classes, seed, multi_label), tokenizer())


def encoder_folder(folder, seed=0):
    """Write a text encoder, for `encoder=` or `backbone=`. Its vectors are 16 wide."""
    from transformers import BertConfig, BertModel

    return saved(folder, seeded(lambda: BertModel(BertConfig(**_text_config())), seed), tokenizer())


def clip_folder(folder, seed=0, family="CLIP"):
    """Write a CLIP or "Siglip" model, for `encoder=`, `backbone=` or zero-shot use."""
    import transformers

    config = getattr(transformers, f"{family}Config")(
        text_config=_text_config() | {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3},
        vision_config={"image_size": SIZE, "patch_size": 8, **_LAYERS},
        **({"projection_dim": 12} if family == "CLIP" else {}),
    )
    model = seeded(lambda: getattr(transformers, f"{family}Model")(config), seed)
    return saved(folder, model, tokenizer(), image_processor())


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def transform():
    from torchvision import transforms

    return transforms.Compose(
        [
            transforms.Resize(SIZE + 4),
            transforms.CenterCrop(SIZE),
            transforms.ToTensor(),
            transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4]),
        ]
    )


def torch_module(classes=CLASSES, seed=0, bias=True):
    """Return a plain module with a hidden layer before its head. It reads `transform()`."""
    from torch import nn

    return seeded(
        lambda: nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 12),
            nn.Tanh(),
            nn.Linear(12, len(classes), bias=bias),
        ),
        seed,
    )


def features(classes=CLASSES, each=12, width=10, seed=0):
    """Return features (inputs, width) in a cluster per class, and their labels."""
    random = np.random.default_rng(seed)
    centres = 2 * random.standard_normal((len(classes), width))
    rows = np.repeat(centres, each, axis=0)
    return rows + random.standard_normal(rows.shape), np.repeat(classes, each)


def sklearn_model(classes=CLASSES):
    """Return a logistic regression fitted on `features(classes)`."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression().fit(*features(classes))


def onnx_file(path, ending=("Gemm",), count=None, seed=0):
    """Write an image model as another tool might: no metadata, and a batch of any size.

    `ending` lists its last operators: Gemm, Conv or MatMul, then any of Add, Flatten, Softmax...
    """
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    random, count = np.random.default_rng(seed), count or len(CLASSES)
    shapes = {
        "filters": (8, 3, 3, 3),
        "Gemm": (count, 8),
        "MatMul": (8, count),
        "Conv": (count, 8, 1, 1),
        "bias": (count,),
    }
    nodes = [
        helper.make_node("Conv", ["image", "filters"], ["map"], strides=[2, 2]),
        helper.make_node("Relu", ["map"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
    ]
    for operator in ending if ending[0] == "Conv" else ["Flatten", *ending]:
        constants = {"Gemm": ["Gemm", "bias"], "Conv": ["Conv", "bias"], "MatMul": ["MatMul"]}
        inputs = [nodes[-1].output[0], *(constants | {"Add": ["bias"]}).get(operator, [])]
        attributes = {"transB": 1} if operator == "Gemm" else {}
        name = f"{operator.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
    nodes[-1].output[0] = "output"
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", count])],
        [
            numpy_helper.from_array(0.3 * random.standard_normal(shape, np.float32), name)
            for name, shape in shapes.items()
            if any(name in node.input for node in nodes)
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path
