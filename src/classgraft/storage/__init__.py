"""The saved model: its own files, with classgraft's state beside them."""
