"""The second-order coefficient, which is half the diffusion, without ever building a diagonal matrix."""

from typing import Any, NamedTuple

from martdsl.backend import Array


class Metric(NamedTuple):
    """The matrix a in `a : hessian(u)` at each point. It is zero along time."""

    xp: Any
    diffusion: Array  # as generated: (n,), (n, D) or (n, D, D), with 1 for n if constant
    space: int  # D; vectors may have one more entry, for time

    @property
    def full(self) -> bool:
        return bool(self.diffusion.ndim == 3)

    def diagonal(self) -> Array:
        """Broadcasts against (n, D)."""
        if self.full:
            return self.xp.linalg.diagonal(self.diffusion) / 2
        return (self.diffusion[:, None] if self.diffusion.ndim == 1 else self.diffusion) / 2

    def times(self, vectors: Array) -> Array:
        """a applied to each of the vectors (n, k, D), as (n, k, D)."""
        vectors = vectors[..., : self.space]
        if not self.full:
            return vectors * self.diagonal()[:, None, :]
        return vectors @ (self.diffusion[0] if self.diffusion.shape[0] == 1 else self.diffusion) / 2

    def inner(self, left: Array, right: Array) -> Array:
        """`left . a right` for each pair of vectors, as (n, k)."""
        return self.xp.sum(self.times(left) * right[..., : self.space], axis=-1)

    def across(self, vectors: Array) -> Array:
        """`v . a v` for one vector v at each point, as (n,)."""
        return self.inner(vectors[:, None], vectors[:, None])[:, 0]

    def shock(self, noise: Array, cholesky: Any) -> Array:
        """σ times standard normal noise (n, D)."""
        xp = self.xp
        if not self.full:
            return noise * xp.sqrt(2 * xp.abs(self.diagonal()))
        jitter = (2e-10 * self.diagonal() + 1e-300)[:, :, None] * xp.eye(self.space)  # a may be singular
        root = cholesky(self.diffusion + jitter)
        return noise @ root[0].T if root.shape[0] == 1 else (root @ noise[:, :, None])[:, :, 0]

    def noise_for(self, moves: Array) -> Array:
        """The least noise whose shock comes nearest to these moves (n, D). On the host, for a metric at one point."""
        scaled = self.solve(moves) / 2
        if not self.full:
            return self.shock(scaled, None)
        return scaled @ self.shock(self.xp.eye(self.space), self.xp.linalg.cholesky).T

    def solve(self, vectors: Array) -> Array:
        """The inverse of a applied to vectors (n, D); directions without noise are left out."""
        xp, diagonal = self.xp, self.diagonal()
        if not self.full:
            return xp.where(diagonal > 0, vectors / xp.where(diagonal > 0, diagonal, 1.0), 0.0)
        size = xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))
        inverse = xp.linalg.pinv(self.diffusion / (2 * size[:, :, None] * size[:, None, :]))
        scaled = vectors / size
        return (scaled @ inverse[0] if inverse.shape[0] == 1 else (inverse @ scaled[:, :, None])[:, :, 0]) / size
