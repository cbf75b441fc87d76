"""Naming the task of a model that is not an image or text classifier."""

import re

from classgraft.errors import ModelError

#: By the name of a model's class, of its package, or of its main input.
_TASKS = {
    "ForTokenClassification": "token classification, such as named-entity recognition (NER)",
    "[Ss]egmentation|Mask2?Former|OneFormer|Sam[23]?Model": "segmentation",
    "ForCTC|Speech|Audio|audio|Whisper|input_values|input_features": "audio",
    "ForVideo|models.video|optical_flow": "video",
    "ForQuestionAnswering|QUESTION_ANS": "question answering",
    "ForConditionalGeneration|SEQ_2_SEQ_LM|CAUSAL_LM": "text generation",
    "ForMultipleChoice": "multiple choice",
    "ForDepthEstimation": "depth estimation",
    "ForPoseEstimation|ForKeypoint": "pose or keypoint estimation",
    "ObjectDetection|models.detection": "a kind of object detection",
}


def check_task(name: str, origin: str) -> None:
    """Refuse a model if its `name` tells of a task that is not supported."""
    for pattern, task in _TASKS.items():
        if re.search(pattern, name):
            raise unsupported(task, origin)


def unsupported(task: str, origin: str) -> ModelError:
    return ModelError(f"{origin} is a model for {task}, which classgraft does not support.")
