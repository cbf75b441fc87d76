"""A small seeded task in which attributes really do predict what a class looks like."""

import numpy as np

import classgraft as cg


class World:
    def __init__(self, seed=0, n_known=24, n_new=4, width=32, attributes=8):
        self.rng = np.random.default_rng(seed)
        self.known = [f"known {number:02}" for number in range(n_known)]
        self.new = [f"new {number}" for number in range(n_new)]
        vectors = self.rng.random((n_known + n_new, attributes))
        means = (vectors - 0.5) @ self.rng.standard_normal((attributes, width))
        means += 0.2 * self.rng.standard_normal(means.shape)
        self.vectors = dict(zip(self.known + self.new, vectors, strict=True))
        self.means = dict(zip(self.known + self.new, means, strict=True))
        self.weights = means[:n_known].astype(np.float32)
        self.bias = -0.5 * (self.weights**2).sum(axis=1)

    def knowledge(self, names):
        return {name: self.vectors[name] for name in names}

    def draw(self, names, each):
        labels = [name for name in names for _ in range(each)]
        means = np.array([self.means[name] for name in labels])
        return (means + 0.6 * self.rng.standard_normal(means.shape)).astype(np.float32), labels

    def head(self):
        knowledge = self.knowledge(self.known)
        return cg.from_head(self.weights, self.bias, self.known, knowledge=knowledge)

    def fitted(self):
        return cg.fit(*self.draw(self.known, 12), knowledge=self.knowledge(self.known))

    def extended(self, start="head", **how):
        return getattr(self, start)().add(self.knowledge(self.new), **how)

    def table(self, path, names):
        """Write the classes' attributes as a class table."""
        header = ["name", *(f"trait {n}" for n in range(len(self.vectors[names[0]])))]
        rows = [[name, *map(str, self.vectors[name])] for name in names]
        path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]))
        return path


def rows_by_name(model):
    order = np.argsort(model.classes)
    return np.column_stack([model.weights, model.bias])[order]


def assert_same_model(first, second, atol=1e-4):
    assert sorted(first.classes) == sorted(second.classes)
    np.testing.assert_allclose(rows_by_name(first), rows_by_name(second), rtol=1e-4, atol=atol)
