"""Where arrays are: devices, meshes and shardings, and how a program asks for them."""
