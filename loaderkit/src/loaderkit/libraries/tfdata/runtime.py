"""Importing TensorFlow into a process that trains with PyTorch. The adapter's other modules take `tf` from here."""

import os
from contextlib import suppress

# torch comes first. TensorFlow would load the system's C++ library, which may be too old for conda's build of torch.
import torch  # noqa: F401

# TensorFlow reads these at import. Its errors still arrive, as exceptions.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN speeds up models, and announces itself at any log level

import tensorflow as tf

# A build with CUDA would reserve nearly all of a GPU's memory. It refuses this call if the script has already used it.
with suppress(RuntimeError):
    tf.config.set_visible_devices([], "GPU")
