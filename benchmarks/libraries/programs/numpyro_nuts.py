"""NumPyro: NUTS on a hierarchical model, Predictive, and SVI.

Chains amplify rounding, so this runs in 64 bits and keeps them short.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide

numpyro.enable_x64()
rng = np.random.default_rng(0)
group = np.arange(40) % 5
observed = jnp.asarray(rng.normal(1.0, 0.8, 5)[group] + rng.normal(0, 0.5, 40))


def model(y=None):
    centre = numpyro.sample("centre", dist.Normal(0, 3))
    spread = numpyro.sample("spread", dist.HalfNormal(2))
    noise = numpyro.sample("noise", dist.Gamma(2.0, 2.0))
    with numpyro.plate("groups", 5):
        effect = numpyro.sample("effect", dist.Normal(centre, spread))
    with numpyro.plate("rows", 40):
        numpyro.sample("y", dist.Normal(effect[group], noise), obs=y)


kernel = NUTS(model, step_size=0.05, adapt_step_size=False, max_tree_depth=5)
mcmc = MCMC(kernel, num_warmup=10, num_samples=30, progress_bar=False)
mcmc.run(jax.random.key(0), observed, extra_fields=("num_steps",))
samples = mcmc.get_samples()
out = [samples[name].mean() for name in ("centre", "spread", "noise")]
out.append(mcmc.get_extra_fields()["num_steps"].sum())
out.append(Predictive(model, samples)(jax.random.key(1))["y"].mean())
svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.05), Trace_ELBO())
out += [*svi.run(jax.random.key(2), 60, observed, progress_bar=False).losses[::20]]
print(json.dumps([float(v) for v in out]))
