"""Lineax: LU, QR least squares, CG on a function operator, a Jacobian operator, and a gradient."""

import json

import jax
import jax.numpy as jnp
import lineax as lx

a = jax.random.normal(jax.random.key(0), (5, 5)) + 4 * jnp.eye(5)
b = jnp.arange(1.0, 6.0)


def solve(a):
    return lx.linear_solve(lx.MatrixLinearOperator(a), b).value


out = [*solve(a), jnp.abs(jax.grad(lambda a: solve(a).sum())(a)).sum()]
out += [*lx.linear_solve(lx.MatrixLinearOperator(a[:, :2]), b, lx.QR()).value]

like = jax.ShapeDtypeStruct((5,), jnp.float32)
gram = lx.FunctionLinearOperator(lambda v: a.T @ (a @ v), like, lx.positive_semidefinite_tag)
out.append(lx.linear_solve(gram, b, lx.CG(rtol=1e-5, atol=1e-5)).value.sum())

jacobian = lx.JacobianLinearOperator(lambda y, _: a @ y + jnp.sin(y), b)
out.append(lx.linear_solve(jacobian, b, lx.LU()).value.sum())
bands = lx.TridiagonalLinearOperator(4 + b, jnp.ones(4), -jnp.ones(4))
out.append(jax.vmap(lambda b: lx.linear_solve(bands, b).value)(a).sum())
print(json.dumps([float(v) for v in out]))
