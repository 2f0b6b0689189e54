"""Functions with a derivative rule of their own: `custom_jvp` and `custom_vjp`."""
