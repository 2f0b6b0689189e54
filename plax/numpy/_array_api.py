"""What the Array API standard asks of a namespace, beside functions."""

__all__: list[str] = []
