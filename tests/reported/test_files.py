"""Known pitfalls: files and imported programs."""

import json
import struct
import tempfile
from pathlib import Path

import numpy as np

import plax
from tests.reported.support import assert_close


def write_tensors(path, tensors, metadata=None):
    """A safetensors file of {name: (code, shape, bytes)}, with a header of any length."""
    header, offset = {"__metadata__": metadata}, 0
    for name, (code, shape, data) in tensors.items():
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    text = json.dumps(header).encode()
    body = b"".join(data for _, _, data in tensors.values())
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + body)


def test_stablehlo_two_operand_scatter():
    """A scatter into two equal constants fills each with its own updates."""
    text = """func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>)
        -> (tensor<3xf32>, tensor<3xf32>) {
      %z = stablehlo.constant dense<0.0> : tensor<3xf32>
      %i = stablehlo.constant dense<[[2], [0]]> : tensor<2x1xi32>
      %r:2 = "stablehlo.scatter"(%z, %z, %i, %a, %b) <{
        scatter_dimension_numbers = #stablehlo.scatter<
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>,
        unique_indices = true}> ({
      ^bb0(%p: tensor<f32>, %q: tensor<f32>, %u: tensor<f32>, %v: tensor<f32>):
        stablehlo.return %u, %v : tensor<f32>, tensor<f32>
      }) : (tensor<3xf32>, tensor<3xf32>, tensor<2x1xi32>, tensor<2xf32>, tensor<2xf32>)
        -> (tensor<3xf32>, tensor<3xf32>)
      return %r#0, %r#1 : tensor<3xf32>, tensor<3xf32> }"""
    assert_close(
        [np.asarray(r) for r in plax.stablehlo.load(text)(np.float32([1, 2]), np.float32([3, 4]))],
        [[2, 0, 1], [4, 0, 3]],
    )


def test_safetensors_e8m0_scales():
    """A file with the E8M0 scales of a microscaled model loads."""
    with tempfile.TemporaryDirectory() as folder:
        write_tensors(
            f"{folder}/m.safetensors", {"scales": ("F8_E8M0", [3], bytes([126, 127, 129]))}
        )
        assert_close(plax.load(f"{folder}/m.safetensors")["scales"], [0.5, 1, 4])


def test_safetensors_sharded_index():
    """A folder of shards with model.safetensors.index.json loads as one dict."""
    files = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate("ab", 1)}
    with tempfile.TemporaryDirectory() as folder:
        for i, (name, file) in enumerate(files.items()):
            write_tensors(
                f"{folder}/{file}",
                {name: ("F32", [1], np.float32([i]).tobytes())},
                {"format": "pt"},
            )
        Path(folder, "model.safetensors.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": files})
        )
        got = plax.load(folder)
    assert_close([got["a"], got["b"]], [[0], [1]])
