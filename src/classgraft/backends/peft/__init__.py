"""PEFT adapters, such as LoRA, on a transformers classifier."""
