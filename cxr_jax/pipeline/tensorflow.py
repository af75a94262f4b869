"""TensorFlow, set up for what it does here: feeding JAX, quietly, with no GPU and no cloud."""

import os

from cxr_jax.base.cores import cores

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# TensorFlow would count the machine's cores, and not a container's share of them.
os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores()))
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores()))
os.environ.setdefault("NO_GCE_CHECK", "true")

import tensorflow as tf

tf.config.set_visible_devices([], "GPU")

# Parallel maps do the reading ahead. tf.data's prefetch operation logs alarming warnings, which no
# setting silences, whenever its consumer pauses, as for XLA to compile.
NO_PREFETCH = tf.data.Options()
NO_PREFETCH.experimental_optimization.inject_prefetch = False

__all__ = ["NO_PREFETCH", "tf"]
