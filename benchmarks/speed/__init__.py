"""classgraft's speed beside its peers. Run `python -m benchmarks.speed DATA`."""
