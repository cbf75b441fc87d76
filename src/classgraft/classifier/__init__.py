"""The public object, where models, knowledge, features and storage meet."""
