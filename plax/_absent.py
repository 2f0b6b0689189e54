"""What to say about a name that plax does not have."""

_LEFT_OUT = {
    "plax.pmap": "Map over a batch with plax.vmap under plax.jit.",
    "plax.Ref": "Arrays are immutable: update them with x.at[key].set(value).",
}


def no_attribute(module: str, name: str) -> AttributeError:
    if way_out := _LEFT_OUT.get(f"{module}.{name}"):
        return AttributeError(f"plax leaves out {name}. {way_out}")
    return AttributeError(f"module {module!r} has no attribute {name!r}")
