"""The models of held_out.py on PyTorch. Nothing may be profiled or tuned on them."""

import functools

import torch
import torch.nn.functional as F
from torch.optim import Adam, AdamW
from training_torch import layer_norm, self_attention, trained_with


@trained_with(Adam, lr=1e-4)
def t5(params, batch):
    heads, reach = 5, 16

    def norm(x, layer):
        return F.rms_norm(x, x.shape[-1:], **layer, eps=1e-6)

    def attend(x, memory, layer, bias):
        q, k, v = (
            F.linear(y, **layer[name]).unflatten(-1, (heads, -1)).transpose(1, 2)
            for name, y in zip("qkv", (x, memory, memory), strict=True)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, bias)
        return F.linear(mixed.transpose(1, 2).flatten(2), **layer["out"])

    def stack(tokens, layer, mask, memory=None, memory_mask=None):
        x, positions = F.embedding(tokens, params["tokens"]), torch.arange(tokens.shape[1])
        distances = (positions - positions[:, None]).clamp(-reach, reach) + reach
        bias = F.embedding(distances, layer["distances"]).permute(2, 0, 1) + mask
        y = norm(x, layer["norms"][0])
        x = x + attend(y, y, layer["self"], bias)
        if memory is not None:
            x = x + attend(norm(x, layer["norms"][1]), memory, layer["cross"], memory_mask)
        y = norm(x, layer["norms"][-2])
        gate = F.gelu(F.linear(y, **layer["gate"]), approximate="tanh")
        x = x + F.linear(gate * F.linear(y, **layer["up"]), **layer["down"])
        return norm(x, layer["norms"][-1])

    source, target = batch
    padding = torch.where(source > 0, 0, -1e9)[:, None, None]
    future = torch.full((target.shape[1] - 1,) * 2, -1e9).triu(1)
    memory = stack(source, params["encoder"], padding)
    x = stack(target[:, :-1], params["decoder"], future, memory, padding)
    logits = F.linear(x, **params["head"])
    return F.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=0)


@trained_with(AdamW, lr=1e-4, weight_decay=0.01)
def dit(params, batch):
    latents, noise, times, labels = batch
    condition = F.silu(F.embedding(labels, params["classes"]) + times[:, None])
    x = F.linear(latents.lerp(noise, times[:, None, None]), **params["patches"])
    x = x + params["positions"]
    for block in params["blocks"]:
        modulation = F.linear(condition, **block["modulation"])[:, None]
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation.chunk(6, -1)
        qkv = F.linear(layer_norm(x, {}, 1e-6) * (1 + scale1) + shift1, **block["qkv"])
        x = x + gate1 * F.linear(self_attention(qkv, 6), **block["out"])
        hidden = F.linear(layer_norm(x, {}, 1e-6) * (1 + scale2) + shift2, **block["up"])
        x = x + gate2 * F.linear(F.gelu(hidden, approximate="tanh"), **block["down"])
    return F.mse_loss(F.linear(layer_norm(x, {}, 1e-6), **params["head"]), noise - latents)


@trained_with(AdamW, lr=1e-4, weight_decay=0.05)
def convnext(params, batch):
    def conv_norm(x, layer, **options):
        x = F.conv2d(x.permute(0, 3, 1, 2), **layer["conv"], **options)
        return layer_norm(x.permute(0, 2, 3, 1), layer["norm"], 1e-6)

    x, labels = batch
    for stage, stride in [(params["first"], 4), (params["second"], 2)]:
        x = conv_norm(x, stage, stride=stride)
        for block in stage["blocks"].values():
            hidden = F.linear(conv_norm(x, block, padding=3, groups=x.shape[-1]), **block["up"])
            x = x + block["gamma"] * F.linear(F.gelu(hidden), **block["down"])
    return F.cross_entropy(F.linear(x.mean((1, 2)), **params["head"]), labels)


@trained_with(Adam, lr=1e-4)
def conformer(params, batch):
    def feed(x, layers):
        return F.linear(F.silu(F.linear(x, **layers[0])), **layers[1])

    x = F.relu(F.conv1d(batch[0], **params["subsample"], stride=2, padding=1)).mT.contiguous()
    for block in params["blocks"]:
        norms, convs = block["norms"], block["convs"]
        x = x + feed(layer_norm(x, norms[0]), block["feed"][0]) / 2
        qkv = F.linear(layer_norm(x, norms[1]), block["qkv"])
        x = x + F.linear(self_attention(qkv, 4), block["out"])
        y = F.glu(F.conv1d(layer_norm(x, norms[2]).mT, **convs[0]), 1)
        y = F.silu(F.conv1d(y, **convs[1], padding=15, groups=y.shape[1]))
        x = x + F.conv1d(y, **convs[2]).mT
        x = layer_norm(x + feed(layer_norm(x, norms[3]), block["feed"][1]) / 2, norms[4])
    return F.cross_entropy(F.linear(x, **params["head"]).flatten(0, 1), batch[1].flatten())


@functools.cache
def gru_module(width, hidden):
    return torch.nn.GRU(width, hidden, batch_first=True, bidirectional=True)


@torch.compiler.disable  # as `torch.compile` does not take `nn.GRU`
def run_gru(ahead, back, xs):
    weights, hidden = {}, len(ahead["bias_hn"])
    for suffix, cell in [("l0", ahead), ("l0_reverse", back)]:
        weights |= {
            f"{name}_{suffix}": cell[name] for name in ("weight_ih", "weight_hh", "bias_ih")
        }
        weights[f"bias_hh_{suffix}"] = F.pad(cell["bias_hn"], (2 * hidden, 0))
    return torch.func.functional_call(gru_module(xs.shape[-1], hidden), weights, xs)[0]


@trained_with(Adam)
def gru_tagger(params, batch):
    x = run_gru(params["ahead"], params["back"], F.embedding(batch[0], **params["tokens"]))
    return F.cross_entropy(F.linear(x, **params["head"]).flatten(0, 1), batch[1].flatten())
