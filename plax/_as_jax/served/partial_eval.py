"""Partial evaluation: computing what can be, when only the types of some arguments are known."""

from plax._as_jax.placeholders import serve_placeholders

serve_placeholders("jax.interpreters.partial_eval", "PartialVal trace_to_jaxpr_nounits")
