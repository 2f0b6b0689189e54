"""Shapes."""

from tests.txpr.cases.table import case, with_options

with_options("broadcast_in_dim", [(2, 3, 4), (1,)], "f32[3]")
with_options("broadcast_in_dim", [(2, 3, 4), (0, 2)], "f32[1,4]")
with_options("broadcast_in_dim", [(2, 3, 4, 5), (3, 0, 1)], "f32[5,2,3]", like_jax=False)
with_options("broadcast_in_dim", [(0, 2), ()], "f32[]")
with_options("reshape", [(3, 2)], "f32[2,3]")
with_options("reshape", [()], "bool[1,1]")
with_options("transpose", [(1, 2, 0)], "f32[2,3,4]")
with_options("rev", [(0, 2)], "f32[2,3,4]")
with_options("slice", [(1, 0), (4, 5), (2, 3)], "f32[5,6]")
with_options("slice", [(2,), (2,)], "f32[3]")
for padding in ([(1, 2, 0), (0, 1, 2)], [(-1, 1, 1), (2, -3, 1)], [(-3, 2, 0), (-2, -2, 2)]):
    with_options("pad", [padding], "f32[3,3]", "f32[]")
with_options("pad", [[(1, 1, 2)]], "f32[0]", "f32[]")
case("concatenate", lambda lax, *x: lax.concatenate(x, 1), "f32[2,1]", "f32[2,0]", "f32[2,3]")
with_options("split", [(1, 0, 3), 1], "f32[2,4]")
case("split", lambda lax, x: lax.split(x, (2, 2), 0)[1], "f32[4]")
case("iota", lambda lax: lax.broadcasted_iota("float32", (2, 3), 1))
case("iota", lambda lax: lax.iota("uint8", 5))
