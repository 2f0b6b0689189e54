"""Pallas and jax2tf, which libraries import whether or not a program uses them."""

from plax._as_jax.placeholders import serve_placeholders

_PALLAS = "jax.experimental.pallas"
_SPLASH = f"{_PALLAS}.ops.tpu.splash_attention.splash_attention"
serve_placeholders(_PALLAS, "BlockSpec GridSpec ds num_programs pallas_call program_id when")
serve_placeholders(f"{_SPLASH}_kernel", "BlockSizes SegmentIds make_splash_mha")
serve_placeholders(f"{_SPLASH}_mask", "CausalMask FullMask MultiHeadMask NumpyMask")
serve_placeholders("jax.experimental.jax2tf", "call_tf convert")
