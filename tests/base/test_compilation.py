import sys

from run_kit import command

PROGRAM = """
import jax
from cxr_jax.base.compilation import use_compilation_cache

use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for power in 2, 3, 4:
    jax.jit(lambda x: x**power)(2.0)
"""


def test_entries_cut_short_are_written_anew_and_whole_ones_are_kept(tmp_path):
    def run():
        return command(program=[sys.executable, "-c", PROGRAM], CXR_JAX_CACHE=tmp_path)

    run()
    cut, empty, whole = sorted(tmp_path.glob("compiled/*-cache"))
    size, written = cut.stat().st_size, whole.stat().st_mtime_ns
    cut.write_bytes(cut.read_bytes()[: size // 2])
    empty.write_bytes(b"")
    assert "Error reading" not in run()
    assert min(cut.stat().st_size, empty.stat().st_size) > 0.8 * size
    assert whole.stat().st_mtime_ns == written
