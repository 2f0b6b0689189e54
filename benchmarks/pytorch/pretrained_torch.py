"""The models of pretrained.py on PyTorch."""

import torch
import torch.nn.functional as F
from torch.optim import SGD, AdamW
from training_torch import layer_norm, self_attention, trained_with


def clipped_adamw_with_warmup(parameters, **settings):
    optimiser = AdamW(parameters, **settings)
    warmup = torch.optim.lr_scheduler.LinearLR(optimiser, start_factor=0.1, total_iters=10)

    def clip(*_):
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)

    optimiser.register_step_pre_hook(clip)
    optimiser.register_step_post_hook(lambda *_: warmup.step())
    return optimiser


@trained_with(clipped_adamw_with_warmup, lr=1e-4, weight_decay=1e-4)
def distilgpt2(params, tokens):
    x = (
        F.embedding(tokens[:, :-1], **params["wte"])
        + params["wpe"]["weight"][: tokens.shape[1] - 1]
    )
    for i in range(6):
        qkv = F.linear(layer_norm(x, params[f"h.{i}.ln_1"]), **params[f"h.{i}.attn.c_attn"])
        x = x + F.linear(self_attention(qkv, 12, is_causal=True), **params[f"h.{i}.attn.c_proj"])
        hidden = F.linear(layer_norm(x, params[f"h.{i}.ln_2"]), **params[f"h.{i}.mlp.c_fc"])
        x = x + F.linear(F.gelu(hidden, approximate="tanh"), **params[f"h.{i}.mlp.c_proj"])
    logits = F.linear(layer_norm(x, params["ln_f"]), **params["wte"])
    return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


@trained_with(SGD, lr=1e-4, momentum=0.9)
def resnet18(params, batch):
    def conv_norm(conv, norm, x, stride=1):
        kernel = params[conv]["weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, **params[norm], training=False)

    x = batch[0].contiguous(memory_format=torch.channels_last)
    x = F.max_pool2d(conv_norm("conv1", "bn1", x, 2).relu_(), 3, 2, padding=1)
    for name in [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]:
        stride = 2 if f"{name}.downsample.0" in params else 1
        y = conv_norm(f"{name}.conv1", f"{name}.bn1", x, stride).relu_()
        y = conv_norm(f"{name}.conv2", f"{name}.bn2", y)
        y += conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, 2) if stride > 1 else x
        x = y.relu_()
    pooled = F.adaptive_avg_pool2d(x, 1).flatten(1)
    return F.cross_entropy(F.linear(pooled, **params["fc"]), batch[1])
