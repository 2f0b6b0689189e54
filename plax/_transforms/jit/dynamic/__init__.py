"""`jit(dynamic_axes=...)`: one program for many sizes. Other programs never load this."""
