"""Start children in each of Python's ways, and print those ways in which `jax` was served."""

import multiprocessing
import subprocess
import sys


def doubled(x):
    import jax

    import plax

    assert jax.Array is plax.Array
    return jax.jit(lambda y: 2 * y)(x)


if __name__ == "__main__":
    first = sys.path[0]
    if sys.argv[1] == "as_jax":
        import plax

        plax.as_jax()
    assert sys.path[0] == first
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(doubled, [doubled(1.0)]) == 4
        print(method)
    code = "import jax.numpy, plax; assert jax.numpy.sin is plax.numpy.sin"
    subprocess.run([sys.executable, "-c", code], check=True)
    print("subprocess")
