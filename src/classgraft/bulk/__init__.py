"""Embedding at scale: to Parquet, resumably, from object stores and on Ray."""
