"""PyTorch checkpoints: weights without their architecture, as training scripts save them."""
