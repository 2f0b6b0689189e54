"""The models of text.py on PyTorch."""

import functools

import torch
import torch.nn.functional as F
from torch.optim import SGD, Adam, AdamW
from training_torch import WORKLOADS_EPS, layer_norm, self_attention, trained_with


def next_token_loss(logits, tokens):
    return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


@trained_with(Adam, eps=WORKLOADS_EPS)
def gpt(params, tokens):
    x = F.embedding(tokens[:, :-1], params["tokens"]) + params["positions"]
    for block in params["blocks"]:
        qkv = F.linear(layer_norm(x, block["gain1"]), **block["qkv"])
        x = x + F.linear(self_attention(qkv, 4, is_causal=True), **block["out"])
        hidden = F.linear(layer_norm(x, block["gain2"]), **block["up"])
        x = x + F.linear(F.gelu(hidden, approximate="tanh"), **block["down"])
    return next_token_loss(F.linear(x, params["tokens"]), tokens)


@trained_with(AdamW, lr=1e-4, weight_decay=0.1)
def llama(params, tokens):
    depth = 64
    x = F.embedding(tokens[:, :-1], params["tokens"])
    angles = torch.outer(torch.arange(x.shape[1]), 10000.0 ** (-torch.arange(0, depth, 2) / depth))
    cos, sin = angles.cos(), angles.sin()

    def rms_norm(x, params):
        return F.rms_norm(x, x.shape[-1:], **params, eps=1e-5)

    def rope(x):
        x1, x2 = x.chunk(2, -1)
        return torch.cat([x1 * cos - x2 * sin, x2 * cos + x1 * sin], -1)

    for block in params["blocks"]:
        y = rms_norm(x, block["norm1"])
        q, k, v = (
            F.linear(y, **block[name]).unflatten(-1, (-1, depth)).transpose(1, 2) for name in "qkv"
        )
        mixed = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True, enable_gqa=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), **block["out"])
        y = rms_norm(x, block["norm2"])
        gated = F.silu(F.linear(y, **block["gate"])) * F.linear(y, **block["up"])
        x = x + F.linear(gated, **block["down"])
    return next_token_loss(F.linear(rms_norm(x, params["norm"]), params["tokens"]), tokens)


@functools.cache
def lstm_module(width, layers):
    return torch.nn.LSTM(width, width, layers)


@torch.compiler.disable  # as `torch.compile` does not take `nn.LSTM`
def run_lstm(layers, xs):
    weights = {}
    for i, layer in enumerate(layers):
        weights[f"weight_ih_l{i}"] = layer["input"]["weight"]
        weights[f"weight_hh_l{i}"] = layer["hidden"]["weight"]
        weights[f"bias_ih_l{i}"] = layer["input"]["bias"]
        weights[f"bias_hh_l{i}"] = torch.zeros_like(layer["input"]["bias"])
    return torch.func.functional_call(lstm_module(xs.shape[-1], len(layers)), weights, xs)[0]


@trained_with(SGD, lr=1.0)
def lstm(params, tokens):
    x = run_lstm(params["layers"], F.embedding(tokens[:-1], params["tokens"]))
    return F.cross_entropy(F.linear(x, **params["head"]).flatten(0, 1), tokens[1:].flatten())


@trained_with(Adam)
def long_attention(params, tokens):
    x = F.embedding(tokens[:, :-1], params["tokens"]) + params["positions"]
    qkv = F.linear(layer_norm(x, params["norm"]), **params["qkv"])
    x = x + F.linear(self_attention(qkv, 3, is_causal=True), **params["out"])
    return next_token_loss(F.linear(x, **params["head"]), tokens)


@trained_with(AdamW, lr=2e-5, weight_decay=0.01)
def bert(params, batch, dropout=0.1):
    tokens, is_token, labels = batch
    x = F.embedding(tokens, params["tokens"]) + params["positions"]
    x = F.dropout(layer_norm(x, params["norm"], 1e-12), dropout)
    for layer in params["layers"]:
        q, k, v = (
            F.linear(x, **layer[name]).unflatten(-1, (12, -1)).transpose(1, 2) for name in "qkv"
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_token[:, None, None], dropout)
        y = F.linear(mixed.transpose(1, 2).flatten(2), **layer["out"])
        x = layer_norm(x + F.dropout(y, dropout), layer["norm1"], 1e-12)
        y = F.linear(F.gelu(F.linear(x, **layer["up"])), **layer["down"])
        x = layer_norm(x + F.dropout(y, dropout), layer["norm2"], 1e-12)
    pooled = torch.tanh(F.linear(x[:, 0], **params["pool"]))
    return F.cross_entropy(F.linear(pooled, **params["head"]), labels)
