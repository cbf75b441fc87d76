"""Any PyTorch module, and what the libraries built on PyTorch share."""
