"""The models of images.py on PyTorch, whose images have the channels last in memory."""

import torch
import torch.nn.functional as F
from torch.optim import SGD, Adam, AdamW
from training_torch import WORKLOADS_EPS, layer_norm, self_attention, trained_with


@trained_with(Adam, eps=WORKLOADS_EPS)
def mlp(params, batch):
    x, labels = batch
    for layer in params[:-1]:
        x = F.relu(F.linear(x, **layer), inplace=True)
    return F.cross_entropy(F.linear(x, **params[-1]), labels)


@trained_with(Adam, eps=WORKLOADS_EPS)
def cnn(params, batch):
    x = batch[0].permute(0, 3, 1, 2)
    for conv in params["convs"]:
        x = F.max_pool2d(F.relu(F.conv2d(x, **conv, padding=1), inplace=True), 2)
    return F.cross_entropy(F.linear(x.permute(0, 2, 3, 1).flatten(1), **params["head"]), batch[1])


@trained_with(AdamW, lr=1e-4, weight_decay=0.05)
def vit(params, batch):
    x = F.conv2d(batch[0].permute(0, 3, 1, 2), **params["patches"], stride=16).flatten(2).mT
    x = torch.cat([params["first"].expand(len(x), -1, -1), x], 1) + params["positions"]
    for block in params["blocks"]:
        qkv = F.linear(layer_norm(x, block["norm1"], 1e-6), **block["attention"]["qkv"])
        x = x + F.linear(self_attention(qkv, 3), **block["attention"]["out"])
        hidden = F.linear(layer_norm(x, block["norm2"], 1e-6), **block["up"])
        x = x + F.linear(F.gelu(hidden), **block["down"])
    logits = F.linear(layer_norm(x, params["norm"], 1e-6)[:, 0], **params["head"])
    return F.cross_entropy(logits, batch[1])


@trained_with(SGD, lr=0.01, momentum=0.9)
def resnet(params, batch):
    def conv_norm(x, layer, stride=1):
        kernel = layer["conv"]["weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, **layer["norm"], training=True)

    x = conv_norm(batch[0].permute(0, 3, 1, 2), params["stem"]).relu_()
    for block in params["blocks"].values():
        stride = 2 if "shortcut" in block else 1
        y = conv_norm(conv_norm(x, block["first"], stride).relu_(), block["second"])
        y += conv_norm(x, block["shortcut"], stride) if stride > 1 else x
        x = y.relu_()
    pooled = F.adaptive_avg_pool2d(x, 1).flatten(1)
    return F.cross_entropy(F.linear(pooled, **params["head"]), batch[1])


@trained_with(SGD, lr=0.01, momentum=0.9)
def mobilenet(params, batch):
    def conv_norm(name, x, stride=1):
        kernel = params["convs"][name]["weight"]
        groups = x.shape[1] // kernel.shape[1]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2, groups=groups)
        return F.batch_norm(x, **params["running"][name], **params["norms"][name], training=True)

    x = F.relu6(conv_norm("stem", batch[0].permute(0, 3, 1, 2), 2))
    for i, stride in enumerate([1, 2, 1, 2, 1]):
        y = F.relu6(conv_norm(f"expand{i}", x)) if i > 0 else x
        y = conv_norm(f"project{i}", F.relu6(conv_norm(f"depthwise{i}", y, stride)))
        x = x + y if x.shape == y.shape else y
    pooled = F.adaptive_avg_pool2d(F.relu6(conv_norm("last", x)), 1).flatten(1)
    return F.cross_entropy(F.linear(pooled, **params["head"]), batch[1])


@trained_with(Adam, lr=1e-4)
def unet(params, batch):
    def block(x, layers):
        for layer in layers:
            x = F.silu(F.group_norm(F.conv2d(x, **layer["conv"], padding=1), 8, **layer["norm"]))
        return x

    x, skips = block(batch[0].contiguous(memory_format=torch.channels_last), params["down"][0]), []
    for down in params["down"][1:]:
        skips.append(x)
        x = block(F.max_pool2d(x, 2), down)
    for grow, up in zip(params["grow"], params["up"], strict=True):
        x = block(torch.cat([skips.pop(), F.conv_transpose2d(x, **grow, stride=2)], 1), up)
    return F.binary_cross_entropy_with_logits(F.conv2d(x, **params["head"]), batch[1])


@trained_with(AdamW, lr=1e-4, weight_decay=0.05)
def mixer(params, batch):
    def two_layers(x, layers):
        return F.linear(F.gelu(F.linear(x, **layers[0]), approximate="tanh"), **layers[1])

    x = F.conv2d(batch[0], **params["patches"], stride=16).flatten(2).mT
    for block in params["blocks"]:
        x = x + two_layers(layer_norm(x, block["norm1"]).mT, block["tokens"]).mT
        x = x + two_layers(layer_norm(x, block["norm2"]), block["channels"])
    logits = F.linear(layer_norm(x, params["norm"]).mean(1), **params["head"])
    return F.cross_entropy(logits, batch[1], label_smoothing=0.1)
